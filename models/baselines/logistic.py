"""Logistic regression on per-feature summaries. It can be solved exactly, or trained in steps."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fedsim.core.arrays import Array
from fedsim.core.schema import Schema
from fedsim.models.adamw import GRADIENT_FLOOR
from fedsim.models.base import NeuralModel
from fedsim.models.baselines.settings import LogisticSettings
from fedsim.models.batch import Batch
from fedsim.models.inputs import Inputs
from fedsim.models.layers.nonlinear_terms import TERMS, with_nonlinear_terms

_PENALTY_PER_ROOT_OF_TERMS = 4.0
_SIDE_SCALE = 0.5  # under a ridge penalty, this shrinks the third term harder than the other two


class Logistic(NeuralModel):
    def __init__(self, settings: LogisticSettings, schema: Schema) -> None:
        super().__init__(Inputs(schema, max_steps=0, summaries=True))
        self.settings = settings
        self.output = nn.Linear(self.inputs.summary_count * (TERMS if settings.bends else 1), 1)
        nn.init.zeros_(self.output.weight)
        usual = _PENALTY_PER_ROOT_OF_TERMS * math.sqrt(self.output.in_features)
        self.penalty = usual if settings.penalty is None else settings.penalty

    def features(self, batch: Batch) -> Tensor:
        return batch.summaries

    def terms(self, summaries: Tensor) -> Tensor:
        return with_nonlinear_terms(summaries, _SIDE_SCALE) if self.settings.bends else summaries

    def head(self, features: Tensor) -> Tensor:
        log_odds: Tensor = self.output(self.terms(features))
        return log_odds.squeeze(1)

    def penalties(self) -> tuple[float, float]:
        """The ridge's and the lasso's, against the mean loss."""
        samples = float(self.inputs.samples_seen)
        return self.penalty / samples, self.settings.lasso / math.sqrt(samples)

    @torch.no_grad()
    def set_coefficients(self, intercept_and_weights: Array) -> None:
        self.output.bias[:], self.output.weight[0] = torch.from_numpy(intercept_and_weights).tensor_split([1])

    def prior(self) -> Tensor:
        squares = self.output.weight.square()
        lasso = self.settings.lasso * self.inputs.samples_seen.sqrt() * (squares + 1e-6).sqrt().sum()
        return self.penalty / 2 * squares.sum() + lasso

    def start_from(self, prevalence: float) -> None:
        nn.init.constant_(self.output.bias, math.log(prevalence / (1 - prevalence)))

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "lr": learning_rate, "eps": GRADIENT_FLOOR}]
