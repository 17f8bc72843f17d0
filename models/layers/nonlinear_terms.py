"""Non-linear terms of standardised summaries, for logistic regression and PRISM's summary path."""

import torch
from torch import Tensor

TERMS = 3
_TYPICAL_DISTANCE = 0.7  # of a standardised value from its mean; subtracting it centres that term


def with_nonlinear_terms(summaries: Tensor, side_scale: float = 1.0) -> Tensor:
    """Each value, its distance from the mean, and its side of the mean (a steep tanh).

    Risk rises on both sides of a normal value, which a straight line cannot follow.
    """
    side = 2 * side_scale * (16 * summaries).sigmoid() - side_scale
    return torch.cat([summaries, summaries.abs() - _TYPICAL_DISTANCE, side], dim=1)
