"""What kernels can do with Lanes beyond arithmetic, as LLVM instructions."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from fedsim.models.kernels.lanes import FLAGS, FLOATS, INTEGERS, LANES, lanes_type, pairs_type, repeat

REGISTERS = 16
_ROW = types.Array(lanes_type, 1, "C")


class _BFloat16(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(context, builder, types, values)` callable from kernels."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(_context: Any, *arguments: Any) -> Any:
            def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
                return emit(context, builder, arguments, cgutils.unpack_tuple(builder, values[0]))

            return result(types.StarArgTuple.from_types(arguments)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return define


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@_instruction(lanes_type)
def zero(_context: Any, _builder: Any, _kinds: Any, _values: Any) -> Any:
    return FLOATS(None)


@_instruction(lanes_type)
def larger(_context: Any, builder: Any, _kinds: Any, values: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", *values), values[1], values[0])


@_instruction(lanes_type)
def exp(_context: Any, builder: Any, _kinds: Any, values: Any) -> Any:
    """As 2^n times a series in the remainder, since the maths library takes one number at a time."""

    def constant(number: float) -> Any:
        return FLOATS([number] * LANES)

    power = builder.fmul(values[0], constant(math.log2(math.e)))
    for comparison, limit in ("<", constant(-120)), (">", constant(120)):
        power = builder.select(builder.fcmp_ordered(comparison, power, limit), limit, power)
    # Adding this rounds to an integer, and leaves that integer's exponent field in the lowest bits.
    rounder = constant(1.5 * 2**23 + 127)
    rounded = builder.fadd(power, rounder)
    remainder = builder.fsub(power, builder.fsub(rounded, rounder))
    series, *terms = (constant(math.log(2) ** order / math.factorial(order)) for order in range(6, -1, -1))
    for term in terms:
        series = builder.fadd(builder.fmul(series, remainder, flags=FLAGS), term, flags=FLAGS)
    scale = builder.shl(builder.bitcast(rounded, INTEGERS), INTEGERS([23] * LANES))
    return builder.fmul(series, builder.bitcast(scale, FLOATS))


@_instruction(lanes_type)
def add_product(_context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """`add_product(total, left, right)`. `left` may be one number, or one pair, for all lanes."""
    total, left, right = values
    left = left if left.type == right.type else repeat(builder, left)
    if kinds[2] == lanes_type:
        return builder.fadd(total, builder.fmul(left, right, flags=FLAGS), flags=FLAGS)
    halves = [builder.bitcast(side, ir.VectorType(_BFloat16(), 2 * LANES)) for side in (left, right)]
    return _call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", FLOATS, total, *halves)


@_instruction(types.none)
def put(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """`put(array, index, value)`. In an array of Pairs, two indices share an element."""
    kind, (_, index, value) = kinds[0], values
    array, one = context.make_array(kind)(context, builder, values[0]), index.type(1)
    element = index if kind.dtype == lanes_type else builder.lshr(index, one)
    place = cgutils.get_item_pointer(context, builder, kind, array, [element])
    if kind.dtype == pairs_type:
        rounded = builder.add(builder.bitcast(value, INTEGERS), INTEGERS([0x8000] * LANES))
        upper, sixteen = INTEGERS([-0x10000] * LANES), INTEGERS([16] * LANES)
        shift = builder.select(builder.trunc(index, ir.IntType(1)), INTEGERS(None), sixteen)
        others = builder.and_(builder.load(place), builder.not_(builder.lshr(upper, shift)))
        value = builder.or_(others, builder.lshr(builder.and_(rounded, upper), shift))
    builder.store(value, place)
    return context.get_dummy_value()


@_instruction(types.UniTuple(types.float32, REGISTERS))
def over_samples(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """The sum of each of the `registers`' lanes. Folding them together takes a third of the instructions."""
    data = context.make_array(kinds[0])(context, builder, values[0]).data
    vectors = [builder.load(cgutils.gep(builder, data, at)) for at in range(REGISTERS)]
    even, odd = (INTEGERS(list(range(first, 2 * LANES, 2))) for first in (0, 1))
    while len(vectors) * LANES > REGISTERS:
        vectors = [
            builder.fadd(builder.shuffle_vector(*two, even), builder.shuffle_vector(*two, odd))
            for two in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    sums = [builder.extract_element(each, ir.IntType(32)(at)) for each in vectors for at in range(LANES)]
    return cgutils.pack_array(builder, sums)


def _masked(context: Any, builder: Any, kind: Any, value: Any) -> tuple[Any, Any, Any]:
    """The address, alignment and mask of a contiguous row, which the last block may not fill."""
    row = context.make_array(kind)(context, builder, value)
    count = repeat(builder, builder.trunc(row.nitems, ir.IntType(32)))
    mask = builder.icmp_signed("<", INTEGERS(list(range(LANES))), count)
    return builder.bitcast(row.data, FLOATS.as_pointer()), ir.IntType(32)(4), mask


@_instruction(lanes_type)
def load(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """A row of samples. Lanes past its end are zero."""
    place = _masked(context, builder, kinds[0], values[0])
    return _call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, *place, FLOATS(None))


@_instruction(types.none)
def store(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    """Writes Lanes to a row of samples: `store(row, value)`."""
    place = _masked(context, builder, kinds[0], values[0])
    _call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), values[1], *place)
    return context.get_dummy_value()


@_instruction(_ROW)
def registers(context: Any, builder: Any, _kinds: Any, _values: Any) -> Any:
    """A small array on the stack, which LLVM moves into registers once it has unrolled the loops over it."""
    array = context.make_array(_ROW)(context, builder)
    data = cgutils.alloca_once(builder, FLOATS, size=REGISTERS)
    count, size = (context.get_constant(types.intp, number) for number in (REGISTERS, 4 * LANES))
    populate_array(array, data=data, shape=[count], strides=[size], itemsize=size, meminfo=None)
    return array._getvalue()


def _adjacent(_context: Any, row: Any) -> Any:
    """A promise that a row's elements lie side by side, so that one register addresses them all."""
    return row.copy(layout="C")(row), lambda _context, _builder, _signature, values: values[0]


adjacent: Any = intrinsic(_adjacent)
