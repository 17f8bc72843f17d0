"""A site's records, encoded for a model. What is held in memory between messages saves only time."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
import torch

from fedsim.clients.shard import Arrived, Shard
from fedsim.clients.store import Store
from fedsim.core.arrays import Array, Arrays, under_prefix
from fedsim.core.schema import Schema
from fedsim.core.seeding import derive_seed
from fedsim.core.storage import read_arrays
from fedsim.models.base import Model
from fedsim.models.batch import Batch
from fedsim.models.inputs import Measured
from fedsim.models.randomness import seeded
from fedsim.models.settings import ModelSettings
from fedsim.protocol.messages import Action, Task

T = TypeVar("T")


@functools.lru_cache(maxsize=1)
def shared_model(settings: ModelSettings, schema: Schema, device: torch.device) -> Model:
    """The simulated sites of a process take turns with one model, loading its weights for each message."""
    with seeded(0):
        return settings.build(schema).to(device if settings.uses_gpu else "cpu")


@dataclass(frozen=True)
class Encoded:
    """Samples, and the model that they are encoded for, with its weights loaded."""

    model: Model
    batch: Batch
    labels: torch.Tensor
    patients: Array


class Records:
    def __init__(self, name: str, shard: Shard, store: Store, device: torch.device) -> None:
        self.name, self.shard, self.store, self.device = name, shard, store, device
        self._slots: dict[Hashable, tuple[Hashable, Any]] = {}

    def cached(self, slot: Hashable, key: Hashable, compute: Callable[[], T]) -> T:
        """Each slot holds the result for its latest key."""
        if slot not in self._slots or self._slots[slot][0] != key:
            self._slots[slot] = key, compute()
        return cast(T, self._slots[slot][1])

    def seed(self, task: Task, action: Action) -> int:
        # Never by arm: arms that differ in one choice should differ in nothing else.
        return derive_seed(task.seed, self.name, task.period, task.round, action)

    def arrived(self, task: Task) -> Arrived:
        key = task.arrived, task.min_cell, task.scope, task.arrival
        return self.cached("arrived", key, lambda: self._arrived(task))

    def _arrived(self, task: Task) -> Arrived:
        if task.memory is not None or task.scope != "federated":
            return self.shard.arrived(None if task.memory is None else task.arrived, task.min_cell)
        # Not those still waiting, or this arm's sums less an incremental arm's would be theirs.
        blocks = self.shard.blocks(task.periods, task.min_cell)
        joined = np.repeat(range(len(blocks)), [len(block) for block in blocks])
        return Arrived(np.concatenate(blocks), joined[:0], joined)

    def training_rows(self, task: Task) -> Array:
        arrived = self.arrived(task)
        if task.memory is None:
            return arrived.new
        return task.memory.rows(arrived.past, arrived.new, self.shard.stays, task.seed)

    def training_patients(self, task: Task) -> int:
        rows = self.training_rows(task)
        return self.cached("patients", rows.tobytes(), lambda: self.shard.count_patients(rows))

    def training_set(self, task: Task, weights: Arrays) -> Encoded:
        if not len(rows := self.training_rows(task)):
            raise PermissionError("asked to train in a period that this site sits out")
        return self.encoded("train", task.model, weights, rows)

    def own_head(self, task: Task) -> Arrays:
        """Under `site_heads`, this site's last layer as averaged up to the task's round."""
        kept = self.store.rounds(task, "heads", task.round + 1) if task.strategy.site_heads else []
        if not kept or (task.memory is not None and task.memory.starts_afresh and kept[-1][0] < task.stage):
            return {}
        return under_prefix("averaged", read_arrays(kept[-1][1]))

    def model(self, settings: ModelSettings) -> Model:
        return shared_model(settings, self.shard.schema, self.device)

    def encoded(self, slot: str, settings: ModelSettings, weights: Arrays, rows: Array) -> Encoded:
        model = self.model(settings)
        model.load_weights(weights)
        key = settings, rows.tobytes(), model.inputs.scaling_key()
        batch = self.cached(
            (slot, "encoded"), key, lambda: model.inputs.encode(self.measured(slot, settings, rows))
        )
        labels = torch.from_numpy(self.shard.labels[rows]).to(batch.lengths.device)
        return Encoded(model, batch, labels, self.shard.patients[rows])

    def measured(self, slot: str, settings: ModelSettings, rows: Array) -> Measured:
        shard, inputs, key = self.shard, self.model(settings).inputs, (settings, rows.tobytes())
        return self.cached(
            (slot, "measured"), key, lambda: inputs.measure(shard.samples, shard.positions[rows])
        )
