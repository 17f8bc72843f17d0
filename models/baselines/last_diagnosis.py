"""Repeats the previous visit's diagnosis: the score that a model given earlier diagnoses has to beat."""

import torch
from torch import Tensor

from fedsim.core.schema import Schema
from fedsim.models.base import FittedModel
from fedsim.models.batch import Batch
from fedsim.models.inputs import Inputs

FEATURE = "previous diagnosis"


class LastDiagnosis(FittedModel):
    """Log odds of 1 after a diagnosis, -1 after none and 0 at a first visit. Nothing is fitted."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(Inputs(schema))
        names = [feature.name for feature in schema.series]
        if FEATURE not in names:
            raise ValueError(f"last-diagnosis reads '{FEATURE}'. Set data.earlier_diagnoses to true.")
        self.column = names.index(FEATURE)

    def fit(self, batch: Batch, labels: Tensor, validation: tuple[Batch, Tensor] | None, seed: int) -> bytes:
        return b""

    def forward(self, batch: Batch) -> Tensor:
        scaled, gap = (batch.at_last_step(cells[..., self.column]) for cells in (batch.series, batch.gaps))
        # Scaling keeps a 1 above the mean and a 0 below it, unless all that it was fitted to were 1.
        diagnosed = torch.where(scaled == 0, self.inputs.series.centre[self.column] > 0.5, scaled > 0)
        return torch.where(gap.isinf(), 0, 2.0 * diagnosed - 1)
