"""Trains a generator against a critic, on one period's features."""

import copy

import torch
from torch import Tensor
from torch.nn import functional

from fedsim.models.adamw import AdamW
from fedsim.models.hrpog import losses
from fedsim.models.hrpog.networks import Critic, Generator

_BATCH = 64
_NOISE_BATCHES = 4  # drawn once and used in turn, since correlating noise costs more than a step
_LEARNING_RATE = 2e-3
_CLASS_WEIGHT = 0.01  # more would push the classes further apart than they really are


def trained_generator(earlier: Generator | None, features: Tensor, labels: Tensor, steps: int) -> Generator:
    """A new generator, or a copy of `earlier` that has also learned these features."""
    generator = copy.deepcopy(earlier) if earlier else Generator(features.shape[1]).to(features.device)
    past_per_new = float(generator.gaussian.counts.sum()) / len(labels)
    generator.gaussian.absorb(features, labels)
    if steps:
        _train(generator, features, labels, steps, alignment_weight=max(1.0, past_per_new))
    return generator


def _train(
    generator: Generator, features: Tensor, labels: Tensor, steps: int, alignment_weight: float
) -> None:
    real, frozen = generator.normalise(features, labels), copy.deepcopy(generator).requires_grad_(False)
    separation = generator.normalise(generator.gaussian.means[1], labels.new_zeros(()))
    critic = Critic(generator.size).to(real.device)
    generator_optimiser, critic_optimiser = (
        AdamW([{"params": list(network.parameters()), "lr": _LEARNING_RATE}], betas=(0.5, 0.9))
        for network in (generator, critic)
    )
    noises = generator.noise(_NOISE_BATCHES * _BATCH).split(_BATCH)
    for step in range(steps):
        rows, noise = torch.randint(len(real), (_BATCH,), device=real.device), noises[step % _NOISE_BATCHES]
        wanted = labels[rows]
        generated = generator(noise, wanted)
        class_mean = wanted[:, None] * separation  # normalising took it out, and the class output needs it

        validity, log_odds = critic(torch.stack([generated.detach(), real[rows]]) + class_mean, wanted)
        class_loss = functional.binary_cross_entropy_with_logits(log_odds[1], wanted)
        critic_optimiser.step(losses.critic_loss(*validity) + class_loss)
        critic.constrain()

        validity, log_odds = critic(generated + class_mean, wanted)
        generator_optimiser.step(
            losses.generator_loss(validity)
            + _CLASS_WEIGHT * functional.binary_cross_entropy_with_logits(log_odds, wanted)
            + alignment_weight * losses.alignment(generated, frozen(noise, wanted)),
            rate=1 - step / steps,
        )
