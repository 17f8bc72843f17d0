"""A site's model and encoded samples, held in memory between messages. Losing them costs only time."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import torch

from fedsim.clients.memories.base import Lesson
from fedsim.clients.shard import Shard
from fedsim.core.arrays import Array, Arrays
from fedsim.core.schema import Schema
from fedsim.models.base import Model
from fedsim.models.inputs import Measured
from fedsim.models.randomness import seeded
from fedsim.models.settings import ModelSettings

T = TypeVar("T")


@functools.lru_cache(maxsize=1)
def shared_model(settings: ModelSettings, schema: Schema, device: torch.device) -> Model:
    """The simulated sites of a process take turns with one model, loading its weights for each message."""
    with seeded(0):
        return settings.build(schema).to(
            device if settings.averageable else "cpu"
        )  # trees are fitted on the CPU


class Workbench:
    def __init__(self, site: str, shard: Shard, device: torch.device) -> None:
        self._site, self._shard, self._device = site, shard, device
        self._slots: dict[Hashable, tuple[Hashable, Any]] = {}

    def cached(self, slot: Hashable, key: Hashable, compute: Callable[[], T]) -> T:
        """Each slot holds the result for its latest key."""
        if slot not in self._slots or self._slots[slot][0] != key:
            self._slots[slot] = key, compute()
        return cast(T, self._slots[slot][1])

    def model(self, settings: ModelSettings, weights: Arrays | None = None) -> Model:
        model = shared_model(settings, self._shard.schema, self._device)
        if weights is not None:
            model.load_weights(weights, self._site)
        return model

    def moments(self, settings: ModelSettings, rows: Array, min_cell: int) -> Arrays:
        inputs = self.model(settings).inputs
        return inputs.moments(self._measured("train", settings, rows), self._shard.patients[rows], min_cell)

    def lesson(self, slot: str, settings: ModelSettings, weights: Arrays, rows: Array) -> Lesson:
        model = self.model(settings, weights)
        key = settings, rows.tobytes(), model.inputs.scaling_key()
        batch = self.cached(
            (slot, "encoded"), key, lambda: model.inputs.encode(self._measured(slot, settings, rows))
        )
        labels = torch.from_numpy(self._shard.labels[rows]).to(batch.lengths.device)
        return Lesson(model, batch, labels, self._shard.patients[rows])

    def _measured(self, slot: str, settings: ModelSettings, rows: Array) -> Measured:
        shard, inputs = self._shard, self.model(settings).inputs
        key = settings, rows.tobytes()
        return self.cached(
            (slot, "measured"), key, lambda: inputs.measure(shard.samples, shard.positions[rows])
        )
