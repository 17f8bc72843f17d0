"""Compiles a kernel on first use, and runs it on each block of samples."""

import functools
import hashlib
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numba import types
from torch import Tensor

from fedsim.core.arrays import Array
from fedsim.models.kernels import threads
from fedsim.models.kernels.lanes import LANES, compiler, lanes_type, pairs_type

Kernel = Callable[..., None]
Shape = tuple[int, ...]

LANES_DTYPE, _PAIRS_DTYPE = np.dtype(f"V{4 * LANES}"), np.dtype(f"S{4 * LANES}")
_ELEMENTS = {"V": lanes_type, "S": pairs_type, "f": types.float32, "i": types.int32}

_NUMBERS_WORTH_A_THREAD = 50_000
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def block_count(samples: int) -> int:
    return -(-samples // LANES)


def new_lanes(*shape: int) -> Array:
    """Room for Lanes, each on one cache line. NumPy asks for huge pages, which torch does not."""
    size = 4 * LANES
    memory = np.empty(size * (math.prod(shape) + 1), np.uint8)
    return np.ndarray(shape, LANES_DTYPE, memory, -memory.__array_interface__["data"][0] % size)


def over_blocks(parts: Array) -> Array:
    """The sum, in the first block's place."""
    total: Array = parts[0]
    for part in parts[1:]:
        total += part
    return total


def launch(
    kernel: Kernel,
    by_sample: Sequence[Tensor],
    by_block: Sequence[Array],
    shared: Sequence[Array],
    scratch: Sequence[Shape],
    pairs: Sequence[Shape] = (),
) -> None:
    """A block's arguments come in this order.

    Samples lie last in `by_sample`, and blocks first in `by_block`. `scratch` lists the shapes of working
    arrays of Lanes. Blocks write to no common place, so the number of threads does not change a result.
    """
    rows = [(tensor if tensor.stride(-1) == 1 else tensor.contiguous()).numpy() for tensor in by_sample]
    blocks = block_count(rows[0].shape[-1])
    count = max(1, min(threads.get(), blocks, sum(row.size for row in rows) // _NUMBERS_WORTH_A_THREAD))

    def calls(share: int) -> list[list[Array]]:
        common = [*shared, *_scratch((threading.get_ident(), share, kernel), tuple(scratch), tuple(pairs))]
        return [
            [row[..., block * LANES : (block + 1) * LANES] for row in rows]
            + [array[block] for array in by_block]
            + common
            for block in range(share, blocks, count)
        ]

    own, *others = map(calls, range(count))
    compiled = _compiled(kernel, tuple((array.dtype.kind, array.ndim) for array in own[0]))

    def work(share: list[list[Array]]) -> None:
        for arguments in share:
            compiled(*arguments)

    pending = [_helpers().submit(work, share) for share in others]
    work(own)
    for share in pending:
        share.result()


@functools.lru_cache(maxsize=32)
def _scratch(_user: object, shapes: tuple[Shape, ...], pairs: tuple[Shape, ...]) -> list[Array]:
    halved = [new_lanes(*shape[:-1], -(-shape[-1] // 2)).view(_PAIRS_DTYPE) for shape in pairs]
    for array in halved:
        array[...] = b""  # an odd count leaves half a pair unwritten
    return [*(new_lanes(*shape) for shape in shapes), *halved]


@functools.cache
def _helpers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor()


@functools.cache
def _compiled(kernel: Kernel, forms: tuple[tuple[str, int], ...]) -> Any:
    # Numba's cache notices a change to the kernel's own file only, so its name covers the others.
    kernel.__qualname__ = f"{kernel.__name__}_{LANES}_{hashlib.sha256(_SOURCES).hexdigest()[:12]}"
    dispatcher = compiler(kernel, nogil=True)
    with suppress(RuntimeError):  # no folder is writable
        dispatcher.enable_caching()
    # With one layout for all arrays, each subroutine is compiled once.
    return dispatcher.compile(tuple(types.Array(_ELEMENTS[kind], rank, "A") for kind, rank in forms))
