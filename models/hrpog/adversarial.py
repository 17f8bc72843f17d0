"""Trains a generator against a critic, on one period's features."""

import copy

import torch
from torch import Tensor
from torch.nn import functional

from fedsim.models.adamw import AdamW
from fedsim.models.hrpog import losses
from fedsim.models.hrpog.networks import Critic, Generator, class_means

HIDDEN = 32
_BATCH = 128
_LEARNING_RATE = 5e-3
_ADVERSARIAL_WEIGHT = 0.2  # against the squared distances of moment matching and alignment
_CLASS_WEIGHT = 0.01  # more would push the classes further apart than they really are


def new_generator(features: Tensor, labels: Tensor, steps: int) -> Generator:
    generator = Generator(features.shape[1], HIDDEN).to(features.device)
    generator.start_from(features, labels)
    _train(generator, features, labels, steps, None, 0)
    return generator


def updated_generator(
    earlier: Generator, features: Tensor, labels: Tensor, steps: int, past: float
) -> Generator:
    """Trains a copy further. `past` weighs replay alignment: the samples seen before, per new sample."""
    generator = copy.deepcopy(earlier)
    _train(generator, features, labels, steps, earlier, past)
    return generator


def _train(
    generator: Generator, features: Tensor, labels: Tensor, steps: int, earlier: Generator | None, past: float
) -> None:
    real = generator.normalise(features)
    real_means = class_means(real, labels)
    critic = Critic(generator.size, HIDDEN).to(real.device)
    generator_optimiser, critic_optimiser = (
        AdamW([{"params": list(network.parameters()), "lr": _LEARNING_RATE}], betas=(0.5, 0.9))
        for network in (generator, critic)
    )
    for step in range(steps):
        rows = torch.randint(len(real), (_BATCH,), device=real.device)
        wanted = labels[rows]
        # Noise in opposite pairs has a mean of exactly zero in each class, which steadies the matched means.
        noise, twice = generator.noise(wanted), wanted.repeat(2)
        noise = torch.cat([noise, -noise])
        generated = generator(noise, twice)

        critic.constrain()
        validity, log_odds = critic(torch.cat([generated.detach(), real[rows]]), wanted.repeat(3))
        critic_optimiser.step(
            losses.critic_loss(validity[: len(twice)], validity[len(twice) :])
            + functional.binary_cross_entropy_with_logits(log_odds[len(twice) :], wanted)
        )

        critic.constrain()
        validity, log_odds = critic(generated, twice)
        loss = (
            _ADVERSARIAL_WEIGHT * losses.generator_loss(validity)
            + _CLASS_WEIGHT * functional.binary_cross_entropy_with_logits(log_odds, twice)
            + (class_means(generated, twice) - real_means).square().sum(1)[twice.long()].mean()
        )
        if earlier is not None:
            with torch.no_grad():
                earlier_generated = earlier(noise, twice)
            loss = loss + past * losses.alignment(generated, earlier_generated)
        generator_optimiser.step(loss, rate=1 - step / steps)
