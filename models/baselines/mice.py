"""Imputation by chained equations (MICE), followed by an LSTM."""

from typing import Any

import torch
from torch import Tensor, nn

from fedsim.core.schema import Schema
from fedsim.models.base import TrainingPass
from fedsim.models.baselines.lstm import Lstm
from fedsim.models.baselines.sequence_model import within_length
from fedsim.models.baselines.settings import MiceLstmSettings
from fedsim.models.batch import Batch
from fedsim.models.inputs.scaling import LIMIT

_REGRESSION_RATE = 3  # the imputations should settle before the LSTM does


class ChainedEquations(nn.Module):
    """In each cycle, each column in turn is filled by a linear regression on all the others.

    The regressions learn by gradient steps on their own squared error, so they federate like any weight.
    """

    predictors: Tensor

    def __init__(self, features: Tensor, width: int, cycles: int) -> None:
        """The first `len(features)` of `width` columns are imputed, never from the same feature's columns."""
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(cycles, len(features), width))
        self.bias = nn.Parameter(torch.zeros(cycles, len(features), 1))
        predictors = torch.ones(len(features), width)
        predictors[:, : len(features)] = features[:, None] != features
        self.register_buffer("predictors", predictors, persistent=False)

    def forward(self, table: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        """Fills [column, row], which starts with means in its gaps. Also returns the regressions' error."""
        error, share = table.new_zeros(()), observed / observed.sum(1, keepdim=True).clamp(min=1)
        for weight, bias in zip(self.weight * self.predictors, self.bias, strict=True):
            before, table = table, table.clone()
            with torch.no_grad():
                for column, known in enumerate(observed):
                    guess = torch.addmv(bias[column], table.T, weight[column]).clamp(-LIMIT, LIMIT)
                    table[column] = torch.where(known, table[column], guess)
            if self.training:
                # Each regression saw this cycle's values in the columns before its own, and older ones after.
                predicted = weight.tril() @ table + weight.triu() @ before + bias
                error = error + (share * (predicted - table[: len(observed)]).square()).sum(1).mean()
        return table, error


class MiceLstm(Lstm):
    def __init__(self, settings: MiceLstmSettings, schema: Schema) -> None:
        super().__init__(settings, schema)
        self.imputer = ChainedEquations(self.series_columns.feature, self.step_width, settings.cycles)

    def training_pass(self, batch: Batch) -> TrainingPass:
        observed = (batch.gaps == 0)[..., self.series_columns.feature] & within_length(batch)[..., None]
        steps = self.with_static(self.series_columns(batch.series) * observed, batch)
        filled, error = self.imputer(*(cells.flatten(0, 1).T.contiguous() for cells in (steps, observed)))
        return TrainingPass(self.read(filled.T.reshape(steps.shape), batch), error)

    def features(self, batch: Batch) -> Tensor:
        return self.training_pass(batch).features

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        return [
            {"params": [*self.recurrent.parameters(), *self.output.parameters()], "lr": learning_rate},
            {"params": list(self.imputer.parameters()), "lr": _REGRESSION_RATE * learning_rate},
        ]
