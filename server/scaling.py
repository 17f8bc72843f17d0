"""Gathers the sums that fit a model's preprocessing.

Every federated arm asks for the same sums, those of one period at a time, so subtracting one arm's from
another's isolates nobody. An arm that takes all periods at once adds them up.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedsim.core.arrays import Arrays
from fedsim.core.storage import read_arrays, write_arrays
from fedsim.models.inputs import Inputs, scaling
from fedsim.protocol.messages import Action, Form, Query, Task
from fedsim.server.sites import Sites

_SUMS = slice(len(scaling.COUNTS), None)  # of the moments


@dataclass(frozen=True)
class ScalingSums:
    sites: Sites
    task: Task
    inputs: Inputs
    min_cell: int  # the highest of the sites'
    arriving: Sequence[Sequence[str]]  # for each period, the sites with new patients in this stage
    # Where a deployment keeps them for its other arms. Asked again while a site is away, they would differ by
    # that site's patients with a rare feature, who may be one.
    folder: Path | None

    def moments(self) -> Arrays:
        periods = [period for period, sites in enumerate(self.arriving) if sites]
        if self.task.scope != "federated":  # nothing leaves, so there is nothing to subtract
            return self._gather(self._masks(periods), "")
        parts = {period: self._gather(self._masks([period]), self.task.periods[period]) for period in periods}
        total = {
            group: np.sum([part[group] for part in parts.values()], axis=0) for group in self.inputs.scalers
        }
        # Values too rare to be summed in their own periods may be enough together.
        rare = self._masks([])
        for period, part in parts.items():
            for group, mask in rare.items():
                mask[period] = part[group][len(scaling.COUNTS) - 1] > part[group][-1]
        if any((mask.sum(axis=0) > 1).any() for mask in rare.values()):
            for group, rest in self._gather(rare, "").items():
                total[group][_SUMS] += rest[_SUMS]
        return total

    def _masks(self, periods: Sequence[int]) -> Arrays:
        """For each group of inputs, [period, column]: the values to cover."""
        chosen = np.isin(range(len(self.task.periods)), periods)[:, None]
        return {group: chosen.repeat(len(scaler.centre), 1) for group, scaler in self.inputs.scalers.items()}

    def _gather(self, masks: Arrays, period: str) -> Arrays:
        files = {group: self._file(group, period) for group in masks}
        known = {
            group: read_arrays(file)["moments"] for group, file in files.items() if file and file.exists()
        }
        masks = {group: mask for group, mask in masks.items() if group not in known}
        covered = [
            index for index in range(len(self.arriving)) if any(mask[index].any() for mask in masks.values())
        ]
        sites = {site for index in covered for site in self.arriving[index]}

        def total(action: Action, rows: int, dtype: type[np.generic], masks: Arrays) -> Arrays:
            forms = {group: Form(dtype, (rows, mask.shape[1])) for group, mask in masks.items()}
            asked = sites if any(mask.any() for mask in masks.values()) else ()
            return self.sites.sum(asked, Query(action, self.task, masks, forms), awaited=True)

        counted = total(Action.COUNT, len(scaling.COUNTS), np.int64, masks)
        opened = {group: scaling.may_sum(counted[group], self.min_cell) for group in masks}
        summed = total(Action.SCALE, 2, np.float64, {group: masks[group] & opened[group] for group in masks})
        for group in masks:
            known[group] = scaling.moments(counted[group], summed[group], opened[group])
            if file := files[group]:
                write_arrays(file, {"moments": known[group]})
        return known

    def _file(self, group: str, period: str) -> Path | None:
        key = repr([period, group, self.inputs.layout(group)]).encode()
        return self.folder and self.folder / f"{hashlib.sha256(key).hexdigest()[:32]}.safetensors"
