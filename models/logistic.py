"""Logistic regression on per-feature summaries, trained by gradient steps so that it also federates."""

import math

from pydantic import Field
from torch import Tensor, nn

from fedsim.models.base import NeuralModel, TrainingPass
from fedsim.models.batch import Batch
from fedsim.models.inputs import Inputs
from fedsim.models.schema import Schema
from fedsim.models.settings import NeuralSettings


class LogisticSettings(NeuralSettings):
    # The L2 penalty is this times half the squared weights, against the summed loss: scikit-learn's 1 / C.
    penalty: float = Field(default=100.0, ge=0)
    weight_decay: float = Field(default=0.0, ge=0)

    def build(self, schema: Schema) -> "Logistic":
        return Logistic(self, schema)


class Logistic(NeuralModel):
    def __init__(self, settings: LogisticSettings, schema: Schema) -> None:
        super().__init__(Inputs(schema, max_steps=0, summaries=True))
        self.penalty = settings.penalty
        self.output = nn.Linear(self.inputs.summary_count, 1)
        nn.init.zeros_(self.output.weight)

    def features(self, batch: Batch) -> Tensor:
        return batch.summaries

    def head(self, features: Tensor) -> Tensor:
        log_odds: Tensor = self.output(features)
        return log_odds.squeeze(1)

    def training_pass(self, batch: Batch) -> TrainingPass:
        strength = self.penalty / 2 / self.inputs.samples_seen.clamp(min=1)
        return TrainingPass(self.features(batch), strength * self.output.weight.square().sum())

    def start_from(self, prevalence: float) -> None:
        nn.init.constant_(self.output.bias, math.log(prevalence / (1 - prevalence)))
