"""What the networks over steps share: their input columns, and a linear head."""

import math

import torch
from torch import Tensor, nn

from fedsim.core.schema import Feature, Schema
from fedsim.models.base import NeuralModel
from fedsim.models.baselines.settings import SequenceSettings
from fedsim.models.batch import Batch
from fedsim.models.inputs import Inputs


class Columns(nn.Module):
    """A column for each number and for each category. An unobserved category is zero in all of its own."""

    feature: Tensor  # which feature each column belongs to
    category: Tensor  # -1 for a number

    def __init__(self, features: tuple[Feature, ...]) -> None:
        super().__init__()
        codes = [range(len(feature.categories)) or [-1] for feature in features]
        pairs = [(index, code) for index, own in enumerate(codes) for code in own]
        self.count = len(pairs)
        feature, category = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
        self.register_buffer("feature", feature.clone(), persistent=False)
        self.register_buffer("category", category.clone(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        """From [..., feature] to [..., column]."""
        values = values[..., self.feature]
        return torch.where(self.category < 0, values, values == self.category)


def within_length(batch: Batch) -> Tensor:
    """[sample, step]: false for padding."""
    return steps_before_last(batch) >= 0


def steps_before_last(batch: Batch) -> Tensor:
    """[sample, step]: 0 at a sample's last step, and negative for padding."""
    return batch.lengths[:, None] - 1 - torch.arange(batch.series.shape[1], device=batch.lengths.device)


class SequenceModel(NeuralModel):
    """A subclass supplies `features`, of size `hidden`."""

    def __init__(self, settings: SequenceSettings, schema: Schema) -> None:
        super().__init__(Inputs(schema, settings.max_steps))
        self.series_columns, self.static_columns = Columns(schema.series), Columns(schema.static)
        self.step_width = self.series_columns.count + self.static_columns.count
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(settings.hidden, 1)

    def steps(self, batch: Batch) -> Tensor:
        """[sample, step, step_width]: the series carried forward, and the static features."""
        return self.with_static(self.series_columns(batch.series), batch)

    def with_static(self, series: Tensor, batch: Batch) -> Tensor:
        static = self.static_columns(batch.static)[:, None].expand(-1, series.shape[1], -1)
        return torch.cat([series, static], dim=2)

    def head(self, features: Tensor) -> Tensor:
        log_odds: Tensor = self.output(self.dropout(features))
        return log_odds.squeeze(1)

    def start_from(self, prevalence: float) -> None:
        nn.init.constant_(self.output.bias, math.log(prevalence / (1 - prevalence)))
