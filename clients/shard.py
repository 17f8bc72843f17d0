"""One hospital's part of a cohort, and when its samples arrive."""

from dataclasses import dataclass

import numpy as np

from fedsim.core.arrays import Array
from fedsim.data.cohort import ALL, Cohort


@dataclass(frozen=True)
class Arrived:
    """Rows of a shard's samples."""

    new: Array
    past: Array
    joined: Array  # for each new row, the index of the period from which it counts


class Shard:
    def __init__(self, cohort: Cohort, site: str) -> None:
        """The site `all` holds every stay."""
        self.schema, self.samples = cohort.description.features, cohort.samples
        stays = cohort.stays if site == ALL else cohort.stays[cohort.stays["site"] == site]
        self.positions = stays.index.to_numpy()  # in the cohort's samples, which are shared and not copied
        self.stays, self.patients, self.sites, self.periods, self._splits = (
            stays[column].to_numpy(str) for column in ("stay", "patient", "site", "period", "split")
        )
        self.labels = stays["label"].to_numpy(np.float32)

    def split(self, name: str) -> Array:
        return np.flatnonzero(self._splits == name)

    def count_patients(self, rows: Array) -> int:
        return len(set(self.patients[rows].tolist()))

    def arrived(self, periods: tuple[str, ...] | None, min_cell: int, split: str = "train") -> Arrived:
        """What there is in the last of `periods`, or with None, all there is."""
        rows = self.split(split)
        if periods is None:
            rows = rows if self.count_patients(rows) >= min_cell else rows[:0]
            return Arrived(rows, rows[:0], np.zeros(len(rows), np.int64))
        *past, new = self.blocks(periods, min_cell, split)
        return Arrived(new, np.concatenate([rows[:0], *past]), np.full(len(new), len(past)))

    def blocks(self, periods: tuple[str, ...], min_cell: int, split: str = "train") -> list[Array]:
        """The rows that join in each period. Fewer than `min_cell` patients wait for the next.

        Whatever leaves is about whole blocks, so no two releases differ by fewer patients.
        """
        rows, blocks = self.split(split), []
        waiting = rows[:0]
        for period in periods:
            waiting = np.concatenate([waiting, rows[self.periods[rows] == period]])
            enough = self.count_patients(waiting) >= min_cell
            blocks.append(waiting if enough else rows[:0])
            waiting = rows[:0] if enough else waiting
        return blocks
