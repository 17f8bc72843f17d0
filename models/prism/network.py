"""PRISM from its parts, with the fusion and prediction layers (eq. 19-20)."""

import math
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsim.core.schema import Schema
from fedsim.models.adamw import GRADIENT_FLOOR
from fedsim.models.base import PrototypeModel, TrainingPass
from fedsim.models.batch import Batch
from fedsim.models.inputs import Inputs
from fedsim.models.layers.grouped_gru import GroupedGRU
from fedsim.models.layers.prototypes import Prototypes, logit_parameter
from fedsim.models.prism.attention import CalibratedAttention
from fedsim.models.prism.embedding import FeatureEmbedding
from fedsim.models.prism.head import Head
from fedsim.models.prism.settings import PrismSettings

# z moves with every weight before it, so prototypes that learned at the same rate would be left behind.
_PROTOTYPE_RATE = 10
_RARE = 0.03


class Prism(PrototypeModel):
    def __init__(self, settings: PrismSettings, schema: Schema) -> None:
        super().__init__(Inputs(schema, settings.max_steps, summaries=settings.summary_hidden > 0))
        self.settings = settings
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
        self.recurrent = nn.Sequential(
            *(GroupedGRU(1, size, settings.hidden, settings.precision == "auto") for size in sizes)
        )
        self.output = Head(settings, self.inputs.summary_count)

    def represent(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """z as [step, width, sample], and C as [step, feature, sample]."""
        h = self.embedding(batch)
        static_gaps = torch.zeros_like(batch.static).masked_fill(~batch.static_observed, torch.inf)
        gaps = torch.cat([batch.gaps.permute(1, 2, 0), static_gaps.T.expand(len(h), -1, -1)], dim=1)
        presence = torch.cat([self.inputs.series.presence, self.inputs.static.presence])
        return self.attention.forward(h, batch.at_last_step_by_column(h), gaps, presence, self.projection)

    def embed(self, batch: Batch) -> Tensor:
        return batch.at_last_step_by_column(self.represent(batch)[0])

    def training_pass(self, batch: Batch) -> TrainingPass:
        z, confidence = self.represent(batch)
        penalty = self.weight_penalty()
        if self.prototypes.count:
            patient = batch.at_last_step_by_column(z), batch.at_last_step_by_column(confidence)
            prototype, nearest = self.prototypes(*patient)
            if self.training:
                penalty = penalty + self.prototypes.clustering_loss(*patient, nearest)
            z = z.lerp(prototype.T.contiguous(), self.eta.sigmoid())
        states = self.recurrent(self.dropout(z)[:, None])
        features = batch.at_last_step_by_column(states.squeeze(1))
        return TrainingPass(torch.cat([features, batch.summaries], dim=1), penalty)

    def features(self, batch: Batch) -> Tensor:
        return self.training_pass(batch).features

    def head(self, features: Tensor) -> Tensor:
        return self.output.forward(features)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """Each path learns the task by itself, so that their mean gains as an ensemble does."""
        paths = torch.stack(self.output.paths(features))
        loss = functional.binary_cross_entropy_with_logits(paths, labels.expand_as(paths)) * len(paths)
        return loss * self._weight_of_a_rare_outcome() if self.settings.penalty else loss

    def _weight_of_a_rare_outcome(self) -> Tensor:
        """Its gradients are so small that the penalty would leave no weight, and the ranking to chance."""
        rate = self.output.recurrent_output.bias.detach()[0].sigmoid()  # where `start_from` put it
        return (_RARE / (rate * (1 - rate))).clamp(1, 100)

    def prior(self) -> Tensor | float:
        if not self.settings.penalty:
            return 0.0
        first = cast(GroupedGRU, self.recurrent[0])
        ridge = self.projection.weight.square().sum() + first.input_weight.square().sum()
        return self.settings.penalty * (ridge + self.output.prior(self.inputs.samples_seen))

    def start_from(self, prevalence: float) -> None:
        for name, parameter in self.output.named_parameters():
            if name.endswith("output.bias"):
                nn.init.constant_(parameter, math.log(prevalence / (1 - prevalence)))

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        named = dict(self.named_parameters())
        rows = [named.pop(f"prototypes.{name}") for name in Prototypes.ROWS]
        summary_path = [named.pop(name) for name in list(named) if name.startswith("output.summary_")]
        return [
            {"params": list(named.values()), "lr": learning_rate},
            {"params": summary_path, "lr": learning_rate, "eps": GRADIENT_FLOOR},
            {"params": rows, "lr": _PROTOTYPE_RATE * learning_rate, "weight_decay": 0},
        ]
