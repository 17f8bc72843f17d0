"""The map from a model's raw log odds to calibrated ones, and its alert threshold."""

import torch
from torch import Tensor, nn


class Calibration(nn.Module):
    """Set by the server from validation patients. Training neither sees nor changes it."""

    slope: Tensor
    intercept: Tensor
    threshold: Tensor  # in calibrated log odds
    fitted: Tensor  # 1 once it has been set, so that a frozen model keeps its first calibration

    def __init__(self) -> None:
        super().__init__()
        for name, value in (("slope", 1.0), ("intercept", 0.0), ("threshold", 0.0), ("fitted", 0.0)):
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64))

    def forward(self, log_odds: Tensor) -> Tensor:
        return self.slope * log_odds.double() + self.intercept
