"""Local training: a few passes over a site's samples."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol, cast

import torch
from torch import Tensor

from fedsim.clients.memories.base import Rehearsal
from fedsim.models.adamw import AdamW
from fedsim.models.base import NeuralModel, in_batches
from fedsim.models.batch import Batch
from fedsim.models.settings import NeuralSettings

_MAX_GRADIENT_NORM = 5.0

# A step's rows, and its loss as a function of their features.
Step = tuple[Tensor, Callable[[Tensor], Tensor]]


class DrawsSteps(Protocol):
    """A model that chooses its own samples and targets, in place of a shuffled pass."""

    def draw_steps(self, batch: Batch, labels: Tensor, sizes: list[int]) -> Iterator[Step]:
        """A step of each size. The model is updated before the next one is drawn."""


class Trainer:
    """Lives for one round, so that a round depends on nothing but its message and the site's stored state."""

    def __init__(
        self, model: NeuralModel, settings: NeuralSettings, rehearsal: Rehearsal | None = None
    ) -> None:
        self.model, self.batch_size, self.rehearsal = model.train(), settings.batch_size, rehearsal
        groups = model.parameter_groups(settings.learning_rate)
        self.optimiser = AdamW(groups, settings.weight_decay, max_norm=_MAX_GRADIENT_NORM)

    def epoch(self, batch: Batch, labels: Tensor) -> Tensor:
        """One pass. Returns each sample's nearest prototype, or -1."""
        nearest = torch.full((len(batch),), -1, device=labels.device)
        for rows, task_loss in self._steps(batch, labels):
            result = self.model.training_pass(batch.take(rows))
            loss = task_loss(result.features) + result.penalty
            if self.rehearsal is not None:
                loss = loss + self.rehearsal(result.features, rows)
            self.optimiser.step(loss)
            if result.nearest_prototype is not None:
                nearest[rows] = result.nearest_prototype
        undrawn = nearest < 0
        if undrawn.any() and not undrawn.all():
            nearest[undrawn] = in_batches(self._nearest_prototype, batch.take(undrawn))
        return nearest

    def _steps(self, batch: Batch, labels: Tensor) -> Iterator[Step]:
        # Batches of equal size: a last batch of two patients would take a full-sized step on noise.
        count = -(-len(batch) // self.batch_size)
        shuffled = torch.randperm(len(batch)).to(labels.device).tensor_split(count)
        if hasattr(self.model, "draw_steps"):
            return cast(DrawsSteps, self.model).draw_steps(batch, labels, [len(rows) for rows in shuffled])
        return ((rows, partial(self.model.loss, labels=labels[rows])) for rows in shuffled)

    def _nearest_prototype(self, batch: Batch) -> Tensor:
        return cast(Tensor, self.model.training_pass(batch).nearest_prototype)
