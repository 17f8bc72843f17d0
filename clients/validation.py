"""A site's sums over its validation patients, who join `min_cell` at a time: no two sums differ by fewer."""

import hashlib
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fedsim.clients.records import Records
from fedsim.core.arrays import Array, Arrays, under_prefix
from fedsim.metrics import bounded, summed_log_losses
from fedsim.protocol.messages import ASKED, Action, Answer, Task
from fedsim.risk_distribution import moments, wave_sums

_UNCALIBRATED = {"calibration.slope": np.array(1.0), "calibration.intercept": np.array(0.0)}


@dataclass(frozen=True)
class Validating:
    rows: Array  # of the shard
    places: Array  # among its validation rows
    labels: Array
    patients: int

    @classmethod
    def of(cls, records: Records, task: Task) -> "Validating":
        def arrived() -> Validating:
            shard, every = records.shard, records.shard.split("validation")
            arrival = shard.arrived(task.arrived, task.min_cell, "validation")
            places = np.flatnonzero(np.isin(every, np.concatenate([arrival.past, arrival.new])))
            rows = every[places]
            return cls(rows, places, shard.labels[rows].astype(np.int64), shard.count_patients(rows))

        return records.cached("validating", (task.arrived, task.min_cell), arrived)

    def log_odds(self, records: Records, task: Task, weights: Arrays) -> Array:
        if not len(self.rows):
            return np.zeros(0)
        encoded = records.encoded("validation", task.model, weights, records.shard.split("validation"))
        return bounded(
            encoded.model.log_odds(encoded.batch.take(encoded.batch.lengths.new_tensor(self.places)))
        )


def _loss(records: Records, task: Task, weights: Arrays) -> Answer:
    own = Validating.of(records, task)
    loss = summed_log_losses(own.log_odds(records, task, weights), 1 - own.labels, own.labels).sum()
    sums = {"loss": np.array(loss), "stays": np.array(len(own.rows)), "events": np.array(own.labels.sum())}
    return Answer(arrays=sums, patients=own.patients)


def _fit_sums(records: Records, task: Task, request: Arrays) -> Answer:
    """For a Newton step from the asked intercept and slope."""
    own, asked, raw = Validating.of(records, task), under_prefix(ASKED, request), _raw(records, task, request)
    risks = expit(asked["line"][0] + asked["line"][1] * raw)
    terms = np.stack([np.ones(len(raw)), raw * asked["with_slope"]])
    sums = {
        "events": np.array(own.labels.sum()),
        "moments": moments(raw),
        "gradient": (terms * (risks - own.labels)).sum(axis=1),
        "curvature": (terms * terms[:, None] * (risks * (1 - risks))).sum(axis=2),
    }
    return Answer(arrays=sums, patients=own.patients)


def _waves(records: Records, task: Task, request: Arrays) -> Answer:
    waves = wave_sums(_raw(records, task, request), request[f"{ASKED}/scale"])
    return Answer(arrays={"waves": waves}, patients=Validating.of(records, task).patients)


def _raw(records: Records, task: Task, request: Arrays) -> Array:
    """Calibrating takes several queries about the same weights."""
    own = Validating.of(records, task)
    if not len(own.rows):
        return np.zeros(0)
    weights = {name: array for name, array in request.items() if not name.startswith(f"{ASKED}/")}
    digest = hashlib.sha256(b"".join(array.tobytes() for array in weights.values())).digest()
    key = task.model, own.rows.tobytes(), digest
    return records.cached("raw log odds", key, lambda: own.log_odds(records, task, weights | _UNCALIBRATED))


HANDLERS = {Action.VALIDATE: _loss, Action.CALIBRATE: _fit_sums, Action.RANK: _waves}
