"""The likelihood gate (eq. 10): does a generator of the new period alone fit it better than the old?"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from fedsim.models.hrpog.adversarial import new_generator
from fedsim.models.hrpog.networks import Generator, class_means, shrunk_covariance

_DRAWS_PER_CLASS = 512


@dataclass(frozen=True)
class Comparison:
    earlier_nll: float
    candidate_nll: float

    @property
    def opens(self) -> bool:
        return self.candidate_nll < self.earlier_nll


def negative_log_likelihood(generator: Generator, features: Tensor, labels: Tensor) -> float:
    """A GAN has no likelihood, so this fits Gaussians to its samples: two means, one covariance."""
    drawn_labels = torch.arange(2.0, device=labels.device).repeat(_DRAWS_PER_CLASS)
    drawn = generator.sample(drawn_labels)
    means = class_means(drawn, drawn_labels)
    root = torch.linalg.cholesky(shrunk_covariance(drawn - means[drawn_labels.long()]))
    whitened = torch.linalg.solve_triangular(root, (features - means[labels.long()]).double().T, upper=False)
    constant = root.diagonal().log().sum() + len(root) * math.log(2 * math.pi) / 2
    return float(whitened.square().sum(0).mean() / 2 + constant)


def compare(earlier: Generator, features: Tensor, labels: Tensor, held_out: Tensor, steps: int) -> Comparison:
    """Both are scored on the `held_out` features, since the candidate would always win on its own."""
    candidate = new_generator(features[~held_out], labels[~held_out], steps)
    unseen = features[held_out], labels[held_out]
    return Comparison(negative_log_likelihood(earlier, *unseen), negative_log_likelihood(candidate, *unseen))
