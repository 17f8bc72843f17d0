"""One hospital's answers to the coordinator's queries. They leave through `release` alone."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from fedsim.clients import learners, replay, validation
from fedsim.clients.records import Records
from fedsim.clients.scoring import Scorer
from fedsim.clients.shard import Shard
from fedsim.clients.store import Store
from fedsim.core.arrays import Arrays
from fedsim.data.cohort import Cohort
from fedsim.protocol.messages import TRAINING, Action, Answer, Attendance, Task

Handler = Callable[[Records, Task, Arrays], Answer]


class Site:
    def __init__(
        self, name: str, cohort: Cohort, state_folder: Path, device: str, deployed: bool = False
    ) -> None:
        self.name = name
        self._records = Records(name, Shard(cohort, name), Store(state_folder), torch.device(device))
        self._handlers: dict[Action, Handler] = {
            Action.DESCRIBE: _describe,
            Action.SCALE: _scale,
            Action.HEAD: lambda records, task, _: Answer(arrays=records.own_head(task)),
            Action.CONSOLIDATE: replay.consolidate,
            **learners.HANDLERS,
            **validation.HANDLERS,
            **Scorer(self._records.shard, deployed).handlers(),
        }

    def answer(self, action: Action, task: Task, weights: Arrays) -> Answer:
        if weights and action not in (*TRAINING, Action.CLUSTER):
            weights = weights | self._records.own_head(task)
        return self._handlers[action](self._records, task, weights)


def _describe(records: Records, task: Task, _weights: Arrays) -> Answer:
    attendance = Attendance(
        samples=len(records.training_rows(task)), new_samples=len(records.arrived(task).new)
    )
    return Answer(attendance.model_dump())


def _scale(records: Records, task: Task, _weights: Arrays) -> Answer:
    rows, inputs = records.arrived(task).new, records.model(task.model).inputs
    sums = inputs.moments(
        records.measured("train", task.model, rows), records.shard.patients[rows], task.min_cell
    )
    return Answer(arrays=sums | {"samples": np.asarray(len(rows))})
