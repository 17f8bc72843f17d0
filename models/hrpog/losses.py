"""HRP-OG's losses (eq. 11-14)."""

import torch
from torch import Tensor


def distillation(features: Tensor, earlier_features: Tensor) -> Tensor:
    """Eq. 11: how far the encoder has moved from its frozen copy."""
    distances: Tensor = torch.linalg.vector_norm(features - earlier_features, dim=1)
    return distances.mean()


def generator_loss(generated_validity: Tensor) -> Tensor:
    """Eq. 12."""
    return -generated_validity.mean()


def critic_loss(generated_validity: Tensor, real_validity: Tensor) -> Tensor:
    """Eq. 13."""
    return generated_validity.mean() - real_validity.mean()


def alignment(generated: Tensor, earlier_generated: Tensor) -> Tensor:
    """Eq. 14: how far the generator has moved from its frozen copy, for the same noise and labels."""
    return (generated - earlier_generated).square().sum(1).mean()
