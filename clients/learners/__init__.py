"""A site's half of each way to learn. The coordinator's halves are in `fedsim.server.learners`."""

from typing import cast

import numpy as np

from fedsim.clients.learners import gradient
from fedsim.clients.records import Records
from fedsim.core.arrays import Arrays
from fedsim.metrics import MIN_VALIDATION_EVENTS
from fedsim.models.base import FittedModel
from fedsim.protocol.messages import Action, Answer, Task


def fit(records: Records, task: Task, weights: Arrays) -> Answer:
    training, rows, validation = records.training_set(task, weights), records.shard.split("validation"), None
    if task.memory is None and records.shard.labels[rows].sum() >= MIN_VALIDATION_EVENTS:
        held_out = records.encoded("validation", task.model, weights, rows)
        validation = held_out.batch, held_out.labels
    model = cast(FittedModel, training.model)
    fitted = model.fit(training.batch, training.labels, validation, records.seed(task, Action.FIT))
    return Answer(arrays={"fitted": np.frombuffer(fitted, np.uint8)})


HANDLERS = {
    Action.FIT: fit,
    Action.START: gradient.start,
    Action.TRAIN: gradient.weighted_update,
    Action.UPDATE: gradient.own_update,
}
