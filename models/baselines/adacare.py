"""AdaCare (Ma et al. 2020): convolutions at three time scales and recalibrated inputs, read by a GRU."""

import torch
from torch import Tensor, nn

from fedsim.core.schema import Schema
from fedsim.models.baselines.sequence_model import SequenceModel
from fedsim.models.baselines.settings import AdaCareSettings
from fedsim.models.batch import Batch

_DILATIONS = (1, 3, 5)
_REDUCTION = 4


def _recalibration(width: int) -> nn.Module:
    """A weight in (0, 1) for each column at each step."""
    squeezed = max(1, width // _REDUCTION)
    return nn.Sequential(nn.Linear(width, squeezed), nn.ReLU(), nn.Linear(squeezed, width), nn.Sigmoid())


class AdaCare(SequenceModel):
    def __init__(self, settings: AdaCareSettings, schema: Schema) -> None:
        super().__init__(settings, schema)
        self.convolutions = nn.ModuleList(
            nn.Sequential(
                nn.ZeroPad1d((dilation, 0)),  # on the left alone, so that no step sees a later one
                nn.Conv1d(self.step_width, settings.kernels, kernel_size=2, dilation=dilation),
            )
            for dilation in _DILATIONS
        )
        trend_width = len(_DILATIONS) * settings.kernels
        self.trend_weights, self.input_weights = _recalibration(trend_width), _recalibration(self.step_width)
        self.recurrent = nn.GRU(trend_width + self.step_width, settings.hidden, batch_first=True)

    def features(self, batch: Batch) -> Tensor:
        steps = self.steps(batch)
        trends = torch.cat([convolution(steps.mT).mT for convolution in self.convolutions], dim=2).relu()
        weighted = [trends * self.trend_weights(trends), steps * self.input_weights(steps)]
        return batch.at_last_step(self.recurrent(torch.cat(weighted, dim=2))[0])
