"""HRP-OG's conditional generator, its critic, and their training on one period's features (eq. 11-14)."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsim.models.adamw import AdamW

HIDDEN = 32
SMALLEST_VARIANCE = 1e-6
_BATCH = 64
_NOISE_BATCHES = 4  # drawn once and used in turn, since correlating noise costs more than a step
_LEARNING_RATE = 2e-3
_CLASS_WEIGHT = 0.01  # more would push the classes further apart than they really are


def class_means(features: Tensor, labels: Tensor) -> Tensor:
    """[label, feature]. A class without members gets the overall mean."""
    members = torch.stack([1 - labels, labels])
    counts = members.sum(1, keepdim=True)
    return torch.where(counts > 0, members @ features / counts.clamp(min=1), features.mean(0))


class ClassGaussian(nn.Module):
    counts: Tensor
    means: Tensor
    scatter: Tensor  # about each sample's class mean

    def __init__(self, size: int) -> None:
        super().__init__()
        for name, shape in (("counts", [2]), ("means", [2, size]), ("scatter", [size, size])):
            self.register_buffer(name, torch.zeros(shape))

    def absorb(self, features: Tensor, labels: Tensor) -> None:
        """Ends as if fitted to all samples so far at once."""
        counts, means = torch.stack([(1 - labels).sum(), labels.sum()]), class_means(features, labels)
        deviations, shift = features - means[labels.long()], means - self.means
        new_share = torch.where(self.counts > 0, counts / (self.counts + counts), 1)[:, None]
        self.scatter += deviations.T @ deviations + shift.T @ (shift * new_share * self.counts[:, None])
        self.means += new_share * shift
        self.counts += counts

    @property
    def spread(self) -> Tensor:
        return (self.scatter.diagonal() / self.counts.sum()).clamp(min=SMALLEST_VARIANCE).sqrt()

    def correlation_root(self) -> Tensor:
        """After shrinkage (Chen et al. 2010), since there may be fewer patients than features."""
        count, spread = self.counts.sum(), self.spread.double()
        correlation = self.scatter / count / torch.outer(spread, spread)
        correlation.diagonal().fill_(1)
        energy = correlation.square().mean()
        shrinkage = (energy + 1) / ((count + 1) * (energy - 1 / len(spread)).clamp(min=1e-12))
        shrunk = correlation.lerp(torch.eye(len(spread)).to(correlation), shrinkage.clamp(1e-3, 1))
        root: Tensor = torch.linalg.cholesky(shrunk)
        return root.float()


class Generator(nn.Module):
    """Three layers from noise and a label to a normalised feature, added to a fitted Gaussian.

    A hundred patients are too few to learn means and correlations from a critic. The Gaussian has those in
    closed form, and the layers learn only how the features depart from it.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self.gaussian = size, ClassGaussian(size)
        last = nn.Linear(HIDDEN, size)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.layers = nn.Sequential(
            nn.Linear(size + 1, HIDDEN), nn.LeakyReLU(0.2), nn.Linear(HIDDEN, HIDDEN), nn.LeakyReLU(0.2), last
        )

    def normalise(self, features: Tensor, labels: Tensor) -> Tensor:
        return (features - self.gaussian.means[labels.long()]) / self.gaussian.spread

    def noise(self, count: int) -> Tensor:
        """With the features' own correlations."""
        root = self.gaussian.correlation_root()
        return torch.randn(count, self.size, device=root.device) @ root.T

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        """Normalised features."""
        return noise.add(self.layers(torch.column_stack([noise, labels])))

    @torch.no_grad()
    def sample(self, labels: Tensor) -> Tensor:
        """Features on the encoder's own scale."""
        normalised = self.forward(self.noise(len(labels)), labels)
        return self.gaussian.means[labels.long()] + self.gaussian.spread * normalised


class Critic(nn.Module):
    """Two layers, giving a validity score for a feature under a label, and the feature's own log odds."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(size, HIDDEN)
        self.output = nn.Linear(HIDDEN, 3)  # validity under label 0, validity under label 1, log odds
        self.constrain()

    def forward(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        without, with_outcome, log_odds = self.output(
            functional.leaky_relu(self.hidden(features), 0.2)
        ).unbind(-1)
        return torch.lerp(without, with_outcome, labels), log_odds

    @torch.no_grad()
    def constrain(self) -> None:
        """Bounds the Lipschitz constant by 1, as a Wasserstein loss requires.

        With hidden units of unit norm, the validity's slope is at most the L1 norm of its output weights.
        """
        self.hidden.weight /= self.hidden.weight.norm(dim=1, keepdim=True).clamp(min=1)
        self.output.weight[:2] /= self.output.weight[:2].abs().sum(1, keepdim=True).clamp(min=1)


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
        critic_optimiser.step(critic_loss(*validity) + class_loss)
        critic.constrain()

        validity, log_odds = critic(generated + class_mean, wanted)
        generator_optimiser.step(
            generator_loss(validity)
            + _CLASS_WEIGHT * functional.binary_cross_entropy_with_logits(log_odds, wanted)
            + alignment_weight * alignment(generated, frozen(noise, wanted)),
            rate=1 - step / steps,
        )
