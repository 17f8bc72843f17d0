"""The conditional generator and its critic."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsim.models.hrpog.gaussian import ClassGaussian

HIDDEN = 32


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
