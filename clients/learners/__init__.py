"""A site's half of each way to learn. The coordinator's halves are in `fedsim.server.learners`."""

from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedsim.clients.learners import gradient
from fedsim.clients.records import Records
from fedsim.core.arrays import Arrays
from fedsim.metrics import MIN_VALIDATION_EVENTS
from fedsim.models.base import FittedModel
from fedsim.models.baselines.logistic import Logistic
from fedsim.protocol.messages import ASKED, Action, Answer, Task


def fit(records: Records, task: Task, weights: Arrays) -> Answer:
    training, rows, validation = records.training_set(task, weights), records.shard.split("validation"), None
    if task.memory is None and records.shard.labels[rows].sum() >= MIN_VALIDATION_EVENTS:
        held_out = records.encoded("validation", task.model, weights, rows)
        validation = held_out.batch, held_out.labels
    model = cast(FittedModel, training.model)
    fitted = model.fit(training.batch, training.labels, validation, records.seed(task, Action.FIT))
    return Answer(arrays={"fitted": np.frombuffer(fitted, np.uint8)})


def logistic_sums(records: Records, task: Task, request: Arrays) -> Answer:
    coefficients = torch.tensor(request[f"{ASKED}/coefficients"], dtype=torch.float32, device=records.device)

    def design() -> tuple[Tensor, Tensor]:
        weights = {name: array for name, array in request.items() if not name.startswith(f"{ASKED}/")}
        training = records.training_set(task, weights)
        terms = cast(Logistic, training.model).terms(training.batch.summaries)
        return functional.pad(terms, (1, 0), value=1), training.labels

    terms, labels = records.cached("design", (task.arm, task.seed, task.stage), design)
    log_odds = terms @ coefficients
    loss = functional.binary_cross_entropy_with_logits(log_odds.double(), labels.double(), reduction="sum")
    gradient = (log_odds.sigmoid() - labels) @ terms
    sums = np.concatenate([[len(labels), float(loss)], gradient.cpu().numpy()])
    return Answer(arrays={"sums": sums}, patients=records.training_patients(task))


HANDLERS = {
    Action.SOLVE: logistic_sums,
    Action.STEP: gradient.weighted_gradient,
    Action.FIT: fit,
    Action.START: gradient.start,
    Action.TRAIN: gradient.weighted_update,
    Action.UPDATE: gradient.own_update,
}
