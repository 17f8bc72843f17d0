"""Unscaled model inputs, as a source delivers them."""

from dataclasses import dataclass, fields
from typing import Any, Self

from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


@dataclass(frozen=True)
class Samples:
    """Sequences padded at the end. NaN marks what was not measured, padding included."""

    series: Array  # float32 [sample, step, feature]
    static: Array  # float32 [sample, feature]
    times: Array  # float32 [sample, step], rising: hours, or a source's own unit between visits
    lengths: Array  # int64 [sample], at least 1

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: Array | slice) -> Self:
        return type(self)(**{name: array[rows] for name, array in self.arrays().items()})

    def arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def with_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """The inverse of `with_prefix`, which leaves out all other arrays."""
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
