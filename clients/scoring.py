"""A site's validation and test scores, as histograms, and its sums for explaining PRISM."""

import hashlib
from collections.abc import Callable

import numpy as np

from fedsim.clients.disclosure import grouped_units, merge_small, merge_small_nested, patient_units
from fedsim.clients.records import Records
from fedsim.clients.shard import Shard
from fedsim.clients.validation import Validating
from fedsim.core.arrays import Array, Arrays
from fedsim.metrics import Histogram, pairs_within, risk_bins
from fedsim.models.base import Model
from fedsim.models.batch import Batch
from fedsim.models.prism.explanation import explain
from fedsim.protocol.messages import CELL_COLUMNS, Action, Answer, Scores, Task
from fedsim.subgroups import KINDS, group_codes


class Scorer:
    def __init__(self, shard: Shard, deployed: bool) -> None:
        self._shard, self._deployed = shard, deployed
        self._test = shard.split("test")
        sites, self._site_of_test = np.unique(shard.sites[self._test], return_inverse=True)
        self._sites = tuple(sites.tolist())

    def handlers(self) -> dict[Action, Callable[[Records, Task, Arrays], Answer]]:
        return {
            Action.SCORE_VALIDATION: self._score_validation,
            Action.SCORE: self._score,
            Action.EXPLAIN: self._explain,
        }

    def _loaded(self, records: Records, split: str, task: Task, weights: Arrays) -> tuple[Model, Batch]:
        encoded = records.encoded(split, task.model, weights, self._shard.split(split))
        return encoded.model, encoded.batch

    def _score_validation(self, records: Records, task: Task, weights: Arrays) -> Answer:
        own = Validating.of(records, task)
        log_odds = own.log_odds(records, task, weights)
        pairs = pairs_within(self._shard.sites[own.rows], risk_bins(log_odds, len(own.rows)), own.labels)
        return Answer(arrays={"histogram": Histogram.of(log_odds, own.labels).table(), "pairs": pairs})

    def _score(self, records: Records, task: Task, weights: Arrays) -> Answer:
        min_cell = task.min_cell if self._deployed else 1
        patients = self._shard.count_patients(self._test)
        if patients < min_cell:
            no_cells = np.zeros((0, len(CELL_COLUMNS)), np.int64)
            return Answer(Scores(sites=(), left_out=patients).model_dump(), {"cells": no_cells})
        log_odds = None
        if weights:
            model, batch = self._loaded(records, "test", task, weights)
            log_odds = model.log_odds(batch)
        key, outcomes = (task.periods, min_cell), self._shard.labels[self._test]
        labels = records.cached("test labels", key, lambda: self._labels(*key))
        cells = np.column_stack([labels, risk_bins(log_odds, len(outcomes)), outcomes == 0, outcomes == 1])
        # Sorted, since the order of the rows would be that of the records.
        return Answer(Scores(sites=self._sites).model_dump(), {"cells": cells[np.lexsort(cells.T[::-1])]})

    def _labels(self, periods: tuple[str, ...], min_cell: int) -> Array:
        """Each test stay's site, period, subgroups and unit. They are the same in every arm and stage."""
        shard, rows = self._shard, self._test
        patients, static = shard.patients[rows], shard.samples.static[shard.positions[rows]]
        subgroups = [group_codes(shard.schema, kind, static) for kind in KINDS]
        labels = np.column_stack([[periods.index(period) for period in shard.periods[rows]], *subgroups])
        if min_cell == 1:
            return np.column_stack([self._site_of_test, labels, patient_units(patients)])
        secret = hashlib.sha256(shard.samples.series[shard.positions[rows]].tobytes()).hexdigest()
        units = grouped_units(patients, min_cell, secret)
        return np.column_stack([self._site_of_test, merge_small_nested(labels, patients, min_cell), units])

    def _explain(self, records: Records, task: Task, weights: Arrays) -> Answer:
        """Sums over the test stays. `min_cell` holds in simulation too, since the report shows them."""
        shard = self._shard
        if shard.count_patients(self._test) < task.min_cell:
            return Answer(Scores(sites=()).model_dump())
        explanation, members = (
            explain(*self._loaded(records, "test", task, weights)),
            [np.zeros((0, 4), np.int64)],
        )
        for site in range(len(self._sites)):
            inside = self._site_of_test == site
            rows = self._test[inside]
            if explanation.nearest_prototype is None or shard.count_patients(rows) < task.min_cell:
                continue
            nearest = merge_small(explanation.nearest_prototype[inside], shard.patients[rows], task.min_cell)
            prototypes, position, stays = np.unique(nearest, return_inverse=True, return_counts=True)
            events = np.bincount(position, shard.labels[rows]).astype(np.int64)
            members.append(np.column_stack([np.full(len(stays), site), prototypes, stays, events]))
        sums = {
            "stays": np.array([len(self._test)]),
            "attention": explanation.attention,
            "confidence": explanation.confidence.sum(axis=0, dtype=np.float64),
            "members": np.concatenate(members),
        }
        return Answer(Scores(sites=self._sites).model_dump(), sums)
