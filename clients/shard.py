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
        """What there is in the last of `periods`, or with None, when everything arrives at once.

        Fewer than `min_cell` patients wait, and count as new in the next period.
        """
        rows = self.split(split)
        stages = [rows] if periods is None else [rows[self.periods[rows] == name] for name in periods]
        past = new = waiting = rows[:0]
        for arriving in stages:
            past, waiting = np.concatenate([past, new]), np.concatenate([waiting, arriving])
            enough = self.count_patients(waiting) >= min_cell
            new, waiting = (waiting, rows[:0]) if enough else (rows[:0], waiting)
        return Arrived(new, past)
