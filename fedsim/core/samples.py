"""Unscaled model inputs, as a source delivers them."""

from dataclasses import dataclass, fields
from typing import Self

from fedsim.core.arrays import Array, Arrays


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
