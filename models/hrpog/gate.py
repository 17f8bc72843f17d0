"""The likelihood gate (eq. 10): does a generator of the new period alone fit it better than the old?"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fedsim.models.hrpog.generator import SMALLEST_VARIANCE, Generator, class_means, trained_generator

_DRAWS_PER_CLASS = 256


@dataclass(frozen=True)
class Comparison:
    earlier_nll: float
    candidate_nll: float

    @property
    def opens(self) -> bool:
        return self.candidate_nll < self.earlier_nll


def negative_log_likelihood(generator: Generator, features: Tensor, labels: Tensor) -> float:
    """A GAN has no likelihood, so this fits Gaussians to its samples: two means, shared variances."""
    drawn_labels = torch.arange(2.0, device=labels.device).repeat(_DRAWS_PER_CLASS)
    drawn = generator.sample(drawn_labels)
    means = class_means(drawn, drawn_labels)
    variances = (drawn - means[drawn_labels.long()]).square().mean(0)
    # Halfway to their mean: otherwise one rarely measured feature would decide the comparison.
    variances = variances.lerp(variances.mean(), 0.5) + SMALLEST_VARIANCE
    terms = (features - means[labels.long()]).square() / variances + (2 * math.pi * variances).log()
    return float(terms.sum(1).mean() / 2)


def compare(earlier: Generator, features: Tensor, labels: Tensor, held_out: Tensor, steps: int) -> Comparison:
    """Both are scored on the `held_out` features, since the candidate would always win on its own."""
    candidate = trained_generator(None, features[~held_out], labels[~held_out], steps)
    unseen = features[held_out], labels[held_out]
    return Comparison(negative_log_likelihood(earlier, *unseen), negative_log_likelihood(candidate, *unseen))
