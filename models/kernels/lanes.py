"""`Lanes`: a Numba type that holds one float32 for each of a block of samples, in one vector register.

A kernel is written as if for one sample. Every sample then goes through the same instructions, so its
result cannot depend on its batch-mates. LLVM chooses those instructions for the processor at hand.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, lower_cast, models, register_model

_CHOSEN_FEATURES = vars(numba.config)["CPU_FEATURES"]
_FEATURES = get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8
HAS_PAIRS = "+avx512bf16" in _FEATURES

# Numba infers the types in kernels, so these two are for the reader.
Lanes: TypeAlias = Any
Block: TypeAlias = Any  # an array of Lanes or Pairs

F = TypeVar("F", bound=Callable[..., Any])

FLOATS, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
# No reordering, so that results repeat and NaN spreads. Products and sums may still fuse.
FLAGS = ["contract"]
# Kernels allocate nothing, and without reference counts they compile in half the time.
compiler: Any = partial(cast(Any, numba.njit), _nrt=False, error_model="numpy", no_cfunc_wrapper=True)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


class _PairsType(types.Type):
    """Two bfloat16 numbers in each lane, which some processors multiply in the time of one float32."""

    def __init__(self) -> None:
        super().__init__("Pairs")


lanes_type, pairs_type = _LanesType(), _PairsType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))
register_model(_PairsType)(lambda manager, kind: models.PrimitiveModel(manager, kind, INTEGERS))


def subroutine(function: F) -> F:
    """For a function that only kernels call."""
    return cast(F, compiler(function, no_cpython_wrapper=True))


def repeat(builder: Any, value: Any) -> Any:
    vector = ir.VectorType(value.type, LANES)(ir.Undefined)
    first = builder.insert_element(vector, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, vector, INTEGERS(None))


@lower_cast(types.Number, _LanesType)  # type: ignore[untyped-decorator]
def _from_number(context: Any, builder: Any, kind: Any, _to: Any, value: Any) -> Any:
    return repeat(builder, context.cast(builder, value, kind, types.float32))


def _define_operator(symbol: Any, instruction: str) -> None:
    """Between Lanes, or Lanes and a number."""

    class Typing(AbstractTemplate):
        def generic(self, operands: Any, _keywords: Any) -> Any:
            return signature(lanes_type, *operands) if lanes_type in operands else None

    def generate(context: Any, builder: Any, called: Any, values: Any) -> Any:
        pairs = zip(values, called.args, strict=True)
        operands = [context.cast(builder, value, kind, lanes_type) for value, kind in pairs]
        return getattr(builder, instruction)(*operands, flags=FLAGS)

    infer_global(symbol)(Typing)
    for operands in (_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType):
        lower_builtin(symbol, *operands)(generate)


for _name, _llvm in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    _define_operator(getattr(operator, _name), _llvm)
    _define_operator(getattr(operator, f"i{_name}"), _llvm)
