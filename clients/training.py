"""Local training: a few passes over a site's samples."""

import torch
from torch import Tensor

from fedsim.clients.memories.base import Rehearsal
from fedsim.models.adamw import AdamW
from fedsim.models.base import NeuralModel
from fedsim.models.batch import Batch
from fedsim.models.settings import NeuralSettings

_MAX_GRADIENT_NORM = 5.0


class Trainer:
    """Lives for one round, so that a round depends on nothing but its message and the site's stored state."""

    def __init__(
        self, model: NeuralModel, settings: NeuralSettings, rehearsal: Rehearsal | None = None
    ) -> None:
        self.model, self.batch_size, self.rehearsal = model.train(), settings.batch_size, rehearsal
        groups = model.parameter_groups(settings.learning_rate)
        self.optimiser = AdamW(groups, settings.weight_decay, max_norm=_MAX_GRADIENT_NORM)

    def epoch(self, batch: Batch, labels: Tensor) -> Tensor:
        """One shuffled pass. Returns each sample's nearest prototype, or -1."""
        nearest = torch.full((len(batch),), -1, device=labels.device)
        # Batches of equal size: a last batch of two patients would take a full-sized step on noise.
        steps = -(-len(batch) // self.batch_size)
        for rows in torch.randperm(len(batch)).to(labels.device).tensor_split(steps):
            result = self.model.training_pass(batch.take(rows))
            loss = self.model.loss(result.features, labels[rows]) + result.penalty
            if self.rehearsal is not None:
                loss = loss + self.rehearsal(result.features, rows)
            self.optimiser.step(loss)
            if result.nearest_prototype is not None:
                nearest[rows] = result.nearest_prototype
        return nearest
