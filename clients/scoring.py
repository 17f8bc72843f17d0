"""A site's validation and test scores, as histograms."""

import numpy as np

from fedsim.clients.shard import Shard
from fedsim.clients.workbench import Workbench
from fedsim.metrics import Histogram
from fedsim.models.samples import Array, Arrays
from fedsim.protocol.messages import Action, Handler, Packet, Scores, Task


class Scorer:
    def __init__(self, shard: Shard, bench: Workbench, deployed: bool) -> None:
        self._shard, self._bench, self._deployed = shard, bench, deployed

    def handlers(self) -> dict[Action, Handler]:
        return {Action.VALIDATE: self._validate, Action.SCORE: self._score}

    def _log_odds(self, split: str, task: Task, weights: Arrays) -> Array:
        lesson = self._bench.lesson(split, task.model, weights, self._shard.split(split))
        return lesson.model.log_odds(lesson.batch)

    def _validate(self, task: Task, weights: Arrays) -> Packet:
        rows, histogram = self._shard.split("validation"), Histogram.pooled([])
        if self._shard.count_patients(rows) >= task.min_cell:
            histogram = Histogram.of(self._log_odds("validation", task, weights), self._shard.labels[rows])
        return Packet(arrays={"histogram": histogram.table()})

    def _score(self, task: Task, weights: Arrays) -> Packet:
        shard, rows = self._shard, self._shard.split("test")
        log_odds = self._log_odds("test", task, weights) if weights and len(rows) else None
        sites, site_of_row = np.unique(shard.sites[rows], return_inverse=True)
        period_of_row = np.array([task.periods.index(period) for period in shard.periods[rows]], np.int64)
        cells = [np.zeros((0, 5), np.int64)]
        for site, period in sorted(set(zip(site_of_row.tolist(), period_of_row.tolist(), strict=True))):
            inside = (site_of_row == site) & (period_of_row == period)
            table = Histogram.of(
                None if log_odds is None else log_odds[inside], shard.labels[rows[inside]]
            ).table()
            cells.append(np.column_stack([np.tile([site, period], (len(table), 1)), table]))
        return Packet(Scores(sites=tuple(sites.tolist())).model_dump(), {"cells": np.concatenate(cells)})
