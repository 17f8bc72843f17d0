"""ConCare (Ma et al. 2020): a GRU and time-aware attention per feature, then attention between features."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsim.core.schema import Schema
from fedsim.models.base import TrainingPass
from fedsim.models.baselines.sequence_model import SequenceModel, steps_before_last
from fedsim.models.baselines.settings import ConCareSettings
from fedsim.models.batch import Batch
from fedsim.models.layers.grouped_gru import GroupedGRU

_KEY_SIZE = 8


class TimeAwareAttention(nn.Module):
    """Each feature attends over its own steps, and discounts older ones at its own rate."""

    def __init__(self, count: int, hidden: int) -> None:
        super().__init__()
        self.query, self.key = (
            nn.Parameter(torch.empty(count, _KEY_SIZE, hidden).uniform_(-1, 1) / math.sqrt(_KEY_SIZE))
            for _ in range(2)
        )
        self.rate = nn.Parameter(torch.full((count, 1), 0.8))

    def forward(self, states: Tensor, age: Tensor) -> Tensor:
        """From [step, feature, hidden, sample] to [sample, feature, hidden]. `age` is [step, 1, sample]."""
        last = states[age[:, 0].eq(0).int().argmax(0), ..., torch.arange(age.shape[2], device=age.device)]
        # The key's projection moves to the query's side, where it is needed once instead of at every step.
        probe = self.key.mT @ (self.query @ last.permute(1, 2, 0))
        match = (states * probe).sum(2).sigmoid()
        scores = match / (self.rate.sigmoid() * (math.e + 1 - match).log() * (age.clamp(min=0) + 1))
        weights = scores.masked_fill(age < 0, -torch.inf).softmax(0)
        return (weights[:, :, None] * states).sum(0).permute(2, 0, 1)


def cross_covariance(contexts: Tensor) -> Tensor:
    """DeCov: half the squared covariances between different units over [sample, feature, unit]'s samples."""
    centred = (contexts - contexts.mean(0)).transpose(0, 1)
    squares = (centred.mT @ centred / max(1, len(contexts) - 1)).square()
    return (squares.sum() - squares.diagonal(dim1=1, dim2=2).sum()) / 2


class ConCare(SequenceModel):
    def __init__(self, settings: ConCareSettings, schema: Schema) -> None:
        super().__init__(settings, schema)
        count, hidden = self.series_columns.count, settings.hidden
        self.heads, self.decorrelation = settings.heads, settings.decorrelation
        self.recurrent = GroupedGRU(count, 1, hidden)
        self.over_time = TimeAwareAttention(count, hidden)
        self.baseline = nn.Linear(self.static_columns.count + 1, hidden, bias=False)
        self.between_features, self.merge_heads = nn.Linear(hidden, 3 * hidden), nn.Linear(hidden, hidden)
        self.feed_forward = nn.Sequential(
            nn.Linear(hidden, 2 * hidden), nn.ReLU(), nn.Linear(2 * hidden, hidden)
        )
        self.final_query, self.final_key, self.final_value = (nn.Linear(hidden, hidden) for _ in range(3))

    def training_pass(self, batch: Batch) -> TrainingPass:
        states = self.recurrent(self.series_columns(batch.series).permute(1, 2, 0)[:, :, None])
        # A constant column in place of a bias, so that the layer exists without static features too.
        baseline = self.baseline(functional.pad(self.static_columns(batch.static), (0, 1), value=1)).tanh()
        over_time = self.over_time(states, steps_before_last(batch).T[:, None])
        tokens = self.dropout(torch.cat([over_time, baseline[:, None]], dim=1))

        by_head = self.between_features(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        contexts = functional.scaled_dot_product_attention(*by_head).transpose(1, 2).flatten(2)
        tokens = tokens + self.dropout(self.merge_heads(contexts))
        tokens = tokens + self.dropout(self.feed_forward(tokens))

        weights = (self.final_query(tokens[:, -1:]) @ self.final_key(tokens).mT).softmax(2)
        features = (weights @ self.final_value(tokens)).squeeze(1)
        return TrainingPass(features, self.decorrelation * cross_covariance(contexts))

    def features(self, batch: Batch) -> Tensor:
        return self.training_pass(batch).features
