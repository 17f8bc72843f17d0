"""One hospital's answers to the coordinator's queries. They leave through `release` alone."""

from collections.abc import Callable
from pathlib import Path

import torch

from fedsim.clients import learners, replay, scaling, validation
from fedsim.clients.records import Records
from fedsim.clients.scoring import Scorer
from fedsim.clients.shard import Shard
from fedsim.clients.store import Store
from fedsim.core.arrays import Arrays
from fedsim.core.storage import write_arrays
from fedsim.data.cohort import Cohort
from fedsim.protocol.messages import TRAINING, Action, Answer, Task

Handler = Callable[[Records, Task, Arrays], Answer]


class Site:
    def __init__(
        self, name: str, cohort: Cohort, state_folder: Path, device: str, deployed: bool = False
    ) -> None:
        self.name = name
        self._records = Records(name, Shard(cohort, name), Store(state_folder), torch.device(device))
        self._handlers: dict[Action, Handler] = {
            Action.DESCRIBE: scaling.describe,
            Action.COUNT: scaling.count,
            Action.SCALE: scaling.add_up,
            Action.HEAD: _head,
            Action.CONSOLIDATE: replay.consolidate,
            **learners.HANDLERS,
            **validation.HANDLERS,
            **Scorer(self._records.shard, deployed).handlers(),
        }

    def answer(self, action: Action, task: Task, weights: Arrays) -> Answer:
        if action not in TRAINING:
            weights = weights | {
                name: own for name, own in self._records.own_head(task).items() if name in weights
            }
        return self._handlers[action](self._records, task, weights)


def _head(records: Records, task: Task, _weights: Arrays) -> Answer:
    """Stored too, for a real hospital to add to the model that it receives."""
    write_arrays(records.store.final_head(task.arm, task.seed), head := records.own_head(task))
    return Answer(arrays=head)
