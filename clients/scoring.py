"""A site's score rows, which a real hospital keeps at home, and its sums for explaining PRISM."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from fedsim.clients.disclosure import Secret, merge_small, patient_units, worth
from fedsim.clients.records import Records
from fedsim.clients.shard import Shard
from fedsim.clients.validation import Validating
from fedsim.core.arrays import Array, Arrays
from fedsim.core.storage import write_file
from fedsim.metrics import BINS_PER_LOG_ODDS, Histogram, pairs_within, risk_bins
from fedsim.models.base import Model
from fedsim.models.batch import Batch
from fedsim.models.prism.explanation import explain
from fedsim.protocol.messages import ASKED, Action, Answer, Scores, Task
from fedsim.protocol.scoring import score_table, validation_table
from fedsim.study.job_folder import JobFolder
from fedsim.subgroups import group_codes, kinds


class Scorer:
    def __init__(self, shard: Shard, deployed: bool) -> None:
        self._shard, self._deployed = shard, deployed
        self._test = shard.split("test")
        sites, self._site_of_test = np.unique(shard.sites[self._test], return_inverse=True)
        self._sites, self._patients = tuple(sites.tolist()), shard.count_patients(self._test)

    def handlers(self) -> dict[Action, Callable[[Records, Task, Arrays], Answer]]:
        return {
            Action.SCORE_VALIDATION: self._score_validation,
            Action.SCORE: self._score,
            Action.EXPLAIN: self._explain,
            Action.COUNT_MEMBERS: self._count_members,
            Action.LIST_MEMBERS: self._list_members,
        }

    def _loaded(self, records: Records, task: Task, weights: Arrays) -> tuple[Model, Batch]:
        encoded = records.encoded("test", task.model, weights, self._test)
        return encoded.model, encoded.batch

    def _score_validation(self, records: Records, task: Task, weights: Arrays) -> Answer:
        own = Validating.of(records, task)
        log_odds = own.log_odds(records, task, weights)
        histogram = Histogram.of(log_odds, own.labels).table()
        if self._deployed:
            path = JobFolder.of(records.store.home, task.arm, task.seed).validation
            write_file(path, validation_table(histogram).to_parquet(index=False))
        pairs = pairs_within(self._shard.sites[own.rows], risk_bins(log_odds, len(own.rows)), own.labels)
        return Answer(arrays={"histogram": histogram, "pairs": pairs})

    def _score(self, records: Records, task: Task, weights: Arrays) -> Answer:
        log_odds, outcomes = None, self._shard.labels[self._test]
        if weights and len(outcomes):
            model, batch = self._loaded(records, task, weights)
            log_odds = model.log_odds(batch)
        labels = records.cached("test labels", task.periods, lambda: self._labels(task.periods))
        bins = risk_bins(log_odds, len(outcomes))
        alerts = bins > weights.get("calibration.threshold", 0) * BINS_PER_LOG_ODDS
        rows = np.column_stack([labels, bins, outcomes == 0, outcomes == 1, alerts])
        rows = rows[np.lexsort(rows.T[::-1])]  # or their order would be that of the records
        if self._deployed:
            self._keep(records, task, rows[:, 1:])
        return Answer(Scores(sites=self._sites).model_dump(), {"rows": rows})

    def _labels(self, periods: tuple[str, ...]) -> Array:
        """Each test stay's site, period, subgroups and unit. They are the same in every arm and stage."""
        shard, rows = self._shard, self._test
        static = shard.samples.static[shard.positions[rows]]
        subgroups = [group_codes(shard.schema, kind, static) for kind in kinds(shard.schema)]
        units = patient_units(shard.patients[rows])
        when = [periods.index(period) for period in shard.periods[rows]]
        return np.column_stack([self._site_of_test, when, *subgroups, units]).astype(np.int64)

    def _keep(self, records: Records, task: Task, rows: Array) -> None:
        path, stage = JobFolder.of(records.store.home, task.arm, task.seed).scores, task.arrived[-1]
        table = score_table([(stage, records.name, rows)], task.periods, self._shard.schema)
        if path.exists():
            earlier = pd.read_parquet(path)
            table = pd.concat([earlier[earlier["trained_through"] != stage], table])
        write_file(path, table.to_parquet(index=False))

    def _explain(self, records: Records, task: Task, weights: Arrays) -> Answer:
        """Sums over the test stays. `min_cell` holds in simulation too, since the report shows them."""
        features, stays = len(self._shard.schema.features), len(self._test)
        sums = {"attention": np.zeros((features, features)), "confidence": np.zeros(features)}
        worths = np.zeros(len(weights["prototypes.centres"]))
        # Hospitals that are too small add nothing, so an exact total would give their number away.
        counted = stays - stays % task.min_cell if self._deployed else stays
        if stays:
            model, batch = self._loaded(records, task, weights)
            explanation = explain(model, batch)
            sums["attention"] += explanation.attention * (counted / stays)
            sums["confidence"] += explanation.confidence.sum(axis=0, dtype=np.float64) * (counted / stays)
            if self._deployed and (nearest := explanation.nearest_prototype) is not None:
                log_odds, patients = model.log_odds(batch), self._shard.patients[self._test]
                for prototype in np.unique(nearest):
                    worths[prototype] = worth(log_odds[nearest == prototype], patients[nearest == prototype])
                worths = Secret(records.store.home).rounded(worths, "prototypes", task.arm, task.seed)
        counts = {"stays": np.array(counted), "worth": worths.astype(np.int64)}
        return Answer(arrays=sums | counts, patients=self._patients)

    def _count_members(self, records: Records, task: Task, request: Arrays) -> Answer:
        """Stays and events of the asked prototypes."""
        weights = dict(request)
        asked = weights.pop(f"{ASKED}/prototypes")
        inside = (self._nearest(records, task, weights) == np.arange(len(asked))[:, None]) & asked[:, None]
        counts = np.column_stack(
            [inside.sum(axis=1), inside[:, self._shard.labels[self._test] == 1].sum(axis=1)]
        )
        return Answer(arrays={"members": counts}, patients=self._patients)

    def _list_members(self, records: Records, task: Task, weights: Arrays) -> Answer:
        """Rows of site, prototype, stays and events."""
        shard, members, nearest = (
            self._shard,
            [np.zeros((0, 4), np.int64)],
            self._nearest(records, task, weights),
        )
        for site in range(len(self._sites)):
            inside = self._site_of_test == site
            if shard.count_patients(rows := self._test[inside]) >= task.min_cell:
                merged = merge_small(nearest[inside], shard.patients[rows], task.min_cell)
                prototypes, position, stays = np.unique(merged, return_inverse=True, return_counts=True)
                events = np.bincount(position, shard.labels[rows]).astype(np.int64)
                members.append(np.column_stack([np.full(len(stays), site), prototypes, stays, events]))
        return Answer(Scores(sites=self._sites).model_dump(), {"rows": np.concatenate(members)})

    def _nearest(self, records: Records, task: Task, weights: Arrays) -> Array:
        if not len(self._test):
            return np.zeros(0, np.int64)
        return np.asarray(explain(*self._loaded(records, task, weights)).nearest_prototype)
