"""Non-linear terms of standardised summaries, for logistic regression and PRISM's summary path."""

import torch
from torch import Tensor

TERMS = 3
_TYPICAL_DISTANCE = 0.7  # of a standardised value from its mean; subtracting it centres that term


def with_bends(summaries: Tensor) -> Tensor:
    """Each value, its distance from the mean, and its side of the mean (a steep tanh).

    Risk rises on both sides of a normal value, which a straight line cannot follow.
    """
    side = 2 * (16 * summaries).sigmoid() - 1
    return torch.cat([summaries, summaries.abs() - _TYPICAL_DISTANCE, side], dim=1)
