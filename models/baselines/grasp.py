"""GRASP (Zhang et al. 2021): a GRU's state, blended with that of a cluster of similar patients."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsim.core.schema import Schema
from fedsim.models.base import PrototypeModel, TrainingPass
from fedsim.models.baselines.sequence_model import SequenceModel
from fedsim.models.baselines.settings import GraspSettings
from fedsim.models.batch import Batch
from fedsim.models.layers.prototypes import Prototypes, mean_squared_distances

_CENTRE_RATE = 10  # the centres must keep up with the GRU's moving states


def neighbour_graph(centres: Tensor, neighbours: int) -> Tensor:
    """Row k averages cluster k and its nearest clusters."""
    linked = min(neighbours + 1, len(centres))
    nearest = mean_squared_distances(centres, centres).topk(linked, largest=False).indices
    return functional.one_hot(nearest, len(centres)).sum(1) / linked


class Grasp(SequenceModel, PrototypeModel):
    """The clusters are stored prototypes. Clustering each batch anew would tie a risk to its batch-mates."""

    def __init__(self, settings: GraspSettings, schema: Schema) -> None:
        super().__init__(settings, schema)
        hidden, self.neighbours = settings.hidden, settings.neighbours
        self.recurrent = nn.GRU(self.step_width, hidden, batch_first=True)
        self.prototypes = Prototypes(settings.clusters, hidden, feature_count=1, hidden=1, similarity="l2")
        self.convolutions = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(2))
        self.cluster_weight, self.own_weight = nn.Linear(hidden, 1), nn.Linear(hidden, 1)

    def embed(self, batch: Batch) -> Tensor:
        return batch.at_last_step(self.recurrent(self.steps(batch))[0])

    def training_pass(self, batch: Batch) -> TrainingPass:
        own = self.embed(batch)
        if not self.prototypes.count:
            return TrainingPass(own)
        centres = self.prototypes.centres[: self.prototypes.count].detach()
        clusters, graph = centres, neighbour_graph(centres, self.neighbours)
        for convolution in self.convolutions:
            clusters = convolution(graph @ clusters).relu()
        affinity = (own @ centres.T).relu()
        # Training draws one cluster. Scoring takes that draw's expectation, so that a risk is repeatable.
        chosen = functional.gumbel_softmax(affinity, hard=True) if self.training else affinity.softmax(1)
        similar = chosen @ clusters
        theirs, mine = self.cluster_weight(similar).sigmoid(), self.own_weight(own).sigmoid()
        nearest = mean_squared_distances(own.detach(), centres).argmin(1)
        penalty = self.prototypes.clustering_loss(own, own.new_ones(len(own), 1), nearest)
        return TrainingPass(torch.lerp(own, similar, theirs / (theirs + mine)), penalty)

    def features(self, batch: Batch) -> Tensor:
        return self.training_pass(batch).features

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        centres = self.prototypes.centres
        return [
            {"params": [other for other in self.parameters() if other is not centres], "lr": learning_rate},
            {"params": [centres], "lr": _CENTRE_RATE * learning_rate, "weight_decay": 0},
        ]
