"""Named arrays: the form of weights, sums and stored state."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


def with_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """The inverse of `with_prefix`, which leaves out all other arrays."""
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def moving_average(earlier: Arrays, newest: Arrays, decay: float, count: int) -> Arrays:
    """An exponential average of `count` values of each array, given that of the ones before."""
    share = (1 - decay) / (1 - decay**count)
    return {
        name: np.asarray(
            (earlier.get(name, array).astype(np.float64) * (1 - share) + array.astype(np.float64) * share)
            / (1 - share + share),
            array.dtype,
        )
        for name, array in newest.items()
    }
