"""PRISM from its parts, with the fusion and prediction layers (eq. 19-20)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fedsim.models.base import PrototypeModel, TrainingPass
from fedsim.models.batch import Batch
from fedsim.models.grouped_gru import GroupedGRU
from fedsim.models.inputs import Inputs
from fedsim.models.prism.attention import CalibratedAttention
from fedsim.models.prism.embedding import FeatureEmbedding
from fedsim.models.prism.settings import PrismSettings
from fedsim.models.prototypes import Prototypes, logit_parameter
from fedsim.models.schema import Schema

# z moves with every weight before it, so prototypes that learned at the same rate would be left behind.
_PROTOTYPE_RATE = 10
_BFLOAT16_FROM = 96  # the hidden size from which matrix products outweigh the conversions


def _has_bfloat16() -> bool:
    """Without these instructions torch emulates bfloat16, which is slower than float32."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class Prism(PrototypeModel):
    def __init__(self, settings: PrismSettings, schema: Schema) -> None:
        super().__init__(Inputs(schema, settings.max_steps, summaries=settings.summary_width > 0))
        feature_count = len(schema.features)
        width = settings.width or feature_count
        self.embedding = FeatureEmbedding(schema, settings.feature_size, settings.mask_input)
        self.attention = CalibratedAttention(settings, feature_count)
        self.dropout = nn.Dropout(settings.dropout)
        self.projection = nn.Linear(settings.feature_size * feature_count, width)
        self.prototypes = Prototypes(
            settings.prototypes, width, feature_count, settings.hidden, settings.similarity
        )
        self.eta = logit_parameter(0.1)
        sizes = [width] + [settings.hidden] * (settings.layers - 1)
        self.recurrent = nn.Sequential(*(GroupedGRU(1, size, settings.hidden) for size in sizes))
        self.halved = settings.precision == "auto" and settings.hidden >= _BFLOAT16_FROM and _has_bfloat16()
        self.linear_path = None
        if settings.summary_width:
            self.linear_path = nn.Linear(self.inputs.summary_count, settings.summary_width, bias=False)
        self.output = nn.Linear(settings.hidden + settings.summary_width, 1)

    def represent(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """z as [sample, step, width], and C as [sample, step, feature]."""
        h = self.embedding(batch)
        static_gaps = torch.zeros_like(batch.static).masked_fill(~batch.static_observed, torch.inf)
        gaps = torch.cat([batch.gaps, static_gaps[:, None].expand(-1, len(h), -1)], dim=2)
        presence = torch.cat([self.inputs.series.presence, self.inputs.static.presence])
        attended, confidence = self.attention(h, batch.at_last_step(h.permute(3, 0, 1, 2)), gaps, presence)
        z = (
            self.projection.weight.expand(len(h), -1, -1) @ attended.flatten(1, 2)
            + self.projection.bias[:, None]
        )
        return z.permute(2, 0, 1), confidence

    def embed(self, batch: Batch) -> Tensor:
        return batch.at_last_step(self.represent(batch)[0])

    def training_pass(self, batch: Batch) -> TrainingPass:
        z, confidence = self.represent(batch)
        penalty, nearest = z.new_zeros(()), None
        if self.prototypes.count:
            patient = batch.at_last_step(z), batch.at_last_step(confidence)
            prototype, nearest = self.prototypes(*patient)
            if self.training:
                penalty = self.prototypes.clustering_loss(*patient, nearest)
            eta = self.eta.sigmoid()
            z = (1 - eta) * z + eta * prototype[:, None]
        steps = self.dropout(z.permute(1, 2, 0))[:, None]
        states = self.recurrent(steps.bfloat16() if self.halved and self.training and steps.is_cpu else steps)
        features = batch.at_last_step(states[:, 0].permute(2, 0, 1)).to(z.dtype)
        if self.linear_path is not None:
            features = torch.cat([features, self.linear_path(self.dropout(batch.summaries))], dim=1)
        return TrainingPass(features, penalty, nearest)

    def features(self, batch: Batch) -> Tensor:
        return self.training_pass(batch).features

    def head(self, features: Tensor) -> Tensor:
        log_odds: Tensor = self.output(self.dropout(features))
        return log_odds.squeeze(1)

    def start_from(self, prevalence: float) -> None:
        nn.init.constant_(self.output.bias, math.log(prevalence / (1 - prevalence)))

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        rows = [getattr(self.prototypes, name) for name in Prototypes.ROWS]
        others = [parameter for parameter in self.parameters() if all(parameter is not row for row in rows)]
        return [
            {"params": others, "lr": learning_rate},
            {"params": rows, "lr": _PROTOTYPE_RATE * learning_rate, "weight_decay": 0},
        ]
