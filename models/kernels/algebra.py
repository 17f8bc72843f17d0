"""Copies and matrix products on arrays of Lanes. An operand may have more rows than the result needs."""

import functools
import math

import numpy as np

from fedsim.core.arrays import Array
from fedsim.models.kernels.instructions import (
    add_product,
    adjacent,
    exp,
    load,
    over_samples,
    put,
    registers,
    store,
    zero,
)
from fedsim.models.kernels.lanes import LANES, Block, Lanes, subroutine

# Tiles hold enough independent sums to keep the multipliers busy.
_ROWS, _HIGH = 12, 4
_WIDE = 4 if LANES == 16 else 3  # without AVX-512, there are only 16 registers


@subroutine
def read(rows: Array, out: Block) -> None:
    for row in range(len(rows)):
        put(out, row, load(rows[row]))


@subroutine
def write(values: Block, out: Array) -> None:
    for row in range(len(out)):
        store(out[row], values[row])


@subroutine
def sigmoid(value: Lanes) -> Lanes:
    return 1.0 / (1.0 + exp(-1.0 * value))


def tiled(weight: Array, transposed_columns: int | None = None) -> Array:
    """A weight [..., row, column], or the transpose of its first columns, as `transform` reads it.

    Bfloat16 comes as int16, and leaves in pairs.
    """
    depth = 4 // weight.itemsize
    tiles = weight.take(_tile_order(weight.shape, transposed_columns, depth), mode="wrap")
    return tiles.view(np.float32 if depth == 1 else np.int32)


@functools.lru_cache(maxsize=32)
def _tile_order(shape: tuple[int, ...], transposed_columns: int | None, depth: int) -> Array:
    """Padding repeats the edge. Its rows are never stored, and its half of a pair meets a zero."""
    order = np.arange(math.prod(shape)).reshape(shape)
    if transposed_columns is not None:
        order = order[..., :transposed_columns].mT
    *outer, rows, columns = order.shape
    tiles, pairs = -(-rows // _ROWS), -(-columns // depth)
    order = np.pad(order, [*[(0, 0)] * len(outer), (0, -rows % _ROWS), (0, -columns % depth)], "edge")
    return (
        order.reshape(*outer, tiles, _ROWS, pairs, depth)
        .swapaxes(-2, -3)
        .reshape(*outer, tiles, pairs, _ROWS * depth)
    )


@subroutine
def transform(weight: Array, values: Block, out: Block) -> None:
    """out = weight @ values, for a `tiled` weight."""
    sums = registers()
    for tile in range(len(weight)):
        for i in range(_ROWS):
            sums[i] = zero()
        for column in range(weight.shape[1]):
            factors, value = adjacent(weight[tile, column]), values[column]
            for i in range(_ROWS):
                sums[i] = add_product(sums[i], factors[i], value)
        for i in range(_ROWS):
            if tile * _ROWS + i < len(out):
                out[tile * _ROWS + i] = sums[i]


@subroutine
def _edge(first: int, offset: int, count: int) -> np.uintp:
    """A tile repeats the last row or column. Being unsigned spares each index a test for counting back."""
    return np.uintp(min(first + offset, count - 1))


@subroutine
def _tile(left: Block, right: Block, row: int, column: int, shape: tuple[int, int], sums: Block) -> None:
    for at in range(len(sums)):
        sums[at] = zero()
    for inner in range(left.shape[1]):
        for at in range(_HIGH * _WIDE):
            i, j = _edge(row, at // _WIDE, shape[0]), _edge(column, at % _WIDE, shape[1])
            sums[at] = add_product(sums[at], left[i, inner], right[j, inner])


@subroutine
def multiply(left: Block, right: Block, out: Block) -> None:
    """out = left @ right.T, for each sample."""
    sums, (rows, columns) = registers(), out.shape
    for row in range(0, rows, _HIGH):
        for column in range(0, columns, _WIDE):
            _tile(left, right, row, column, out.shape, sums)
            for at in range(_HIGH * _WIDE):
                out[_edge(row, at // _WIDE, rows), _edge(column, at % _WIDE, columns)] = sums[at]


@subroutine
def weight_gradient(by_result: Block, values: Block, out: Array) -> None:
    """out = by_result @ values.T, summed over the samples. Both are [row, step]."""
    sums, (rows, columns) = registers(), out.shape
    for row in range(0, rows, _HIGH):
        for column in range(0, columns, _WIDE):
            _tile(by_result, values, row, column, out.shape, sums)
            totals = over_samples(sums)
            for at in range(_HIGH * _WIDE):
                out[_edge(row, at // _WIDE, rows), _edge(column, at % _WIDE, columns)] = totals[at]
