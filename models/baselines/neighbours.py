"""Nearest neighbours, averaged with a second model. The fitted bytes hold every training sample."""

from abc import abstractmethod

import numpy as np
import safetensors.numpy
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from fedsim.core.arrays import Array, Arrays
from fedsim.core.schema import Schema
from fedsim.models.base import FittedModel
from fedsim.models.baselines.settings import NeighbourSettings
from fedsim.models.batch import Batch
from fedsim.models.inputs import Inputs

_SMALLEST_RISK = 1e-6  # neighbours who all agree would give infinite log odds


class WithNeighbours(FittedModel):
    def __init__(self, settings: NeighbourSettings, schema: Schema) -> None:
        super().__init__(Inputs(schema, max_steps=0, summaries=True))
        self.neighbours, self.neighbour_weight = settings.neighbours, settings.neighbour_weight

    @abstractmethod
    def fit_partner(
        self, batch: Batch, labels: Tensor, validation: tuple[Batch, Tensor] | None, seed: int
    ) -> Arrays: ...

    @abstractmethod
    def partner_log_odds(self, stored: Arrays, batch: Batch, squared_distances: Array) -> Tensor:
        """`squared_distances` is [sample, training sample]."""

    def fit(self, batch: Batch, labels: Tensor, validation: tuple[Batch, Tensor] | None, seed: int) -> bytes:
        stored = {"records": batch.summaries.cpu().numpy(), "labels": labels.cpu().numpy()}
        stored |= self.fit_partner(batch, labels, validation, seed)
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in stored.items()})

    def forward(self, batch: Batch) -> Tensor:
        stored = safetensors.numpy.load(self.fitted_bytes)
        # Pair by pair: a matrix product rounds differently with each batch, which could break a near tie.
        distances = cdist(batch.summaries.cpu().numpy(), stored["records"], "sqeuclidean")
        count = min(self.neighbours, distances.shape[1])
        votes = stored["labels"][distances.argpartition(count - 1)[:, :count]].mean(1, dtype=np.float64)
        partner = self.partner_log_odds(stored, batch, distances).cpu().sigmoid()
        risks = torch.lerp(partner, torch.from_numpy(votes), self.neighbour_weight)
        return risks.logit(_SMALLEST_RISK).to(batch.summaries.device)
