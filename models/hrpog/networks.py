"""The conditional generator and its critic."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def shrunk_covariance(deviations: Tensor) -> Tensor:
    """Oracle approximating shrinkage (Chen et al. 2010): a shard may have fewer patients than features."""
    from sklearn.covariance import oas  # slow to import, and only replay needs it

    size = deviations.shape[1]
    covariance = deviations.new_zeros(size, size, dtype=torch.float64)
    if len(deviations) > 1:
        covariance += torch.from_numpy(oas(deviations.double().cpu().numpy(), assume_centered=True)[0]).to(
            covariance
        )
    return covariance + 1e-6 * torch.eye(size).to(covariance)


def class_means(features: Tensor, labels: Tensor) -> Tensor:
    """[label, feature]. A class without members gets the overall mean."""
    members = torch.stack([1 - labels, labels])
    counts = members.sum(1, keepdim=True)
    return torch.where(counts > 0, members @ features / counts.clamp(min=1), features.mean(0))


class Generator(nn.Module):
    """Three layers from noise and a label to a normalised feature, beside a linear path.

    The linear path starts as a Gaussian fitted to the features, so that a few dozen steps on a hundred
    patients are enough: the layers need only learn how the features depart from it.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, size: int, hidden: int) -> None:
        super().__init__()
        self.size = size
        last = nn.Linear(hidden, size)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.layers = nn.Sequential(
            nn.Linear(size + 2, hidden), nn.LeakyReLU(0.2), nn.Linear(hidden, hidden), nn.LeakyReLU(0.2), last
        )
        self.linear_path = nn.Parameter(torch.zeros(size + 2, size))
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("scale", torch.ones(()))

    @torch.no_grad()
    def start_from(self, features: Tensor, labels: Tensor) -> None:
        self.centre.copy_(features.mean(0))
        self.scale.copy_((features - self.centre).square().mean().sqrt().clamp(min=1e-3))
        normalised = self.normalise(features)
        means = class_means(normalised, labels)
        root = torch.linalg.cholesky(shrunk_covariance(normalised - means[labels.long()]))
        self.linear_path.copy_(torch.cat([root.T, means]))

    def normalise(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.scale

    def noise(self, labels: Tensor) -> Tensor:
        return torch.randn(len(labels), self.size, device=labels.device)

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        """Normalised features."""
        conditioned = torch.cat([noise, 1 - labels[:, None], labels[:, None]], dim=1)
        return torch.addmm(self.layers(conditioned), conditioned, self.linear_path)

    @torch.no_grad()
    def sample(self, labels: Tensor) -> Tensor:
        """Features on the encoder's own scale."""
        return self.centre + self.scale * self.forward(self.noise(labels), labels)


class Critic(nn.Module):
    """Two layers, giving a validity score for a feature under a label, and the feature's own log odds."""

    def __init__(self, size: int, hidden: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(size, hidden)
        self.output = nn.Linear(hidden, 3)  # validity under label 0, validity under label 1, log odds

    def forward(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        without, with_outcome, log_odds = self.output(
            functional.leaky_relu(self.hidden(features), 0.2)
        ).unbind(1)
        return torch.lerp(without, with_outcome, labels), log_odds

    @torch.no_grad()
    def constrain(self) -> None:
        """Bounds the Lipschitz constant by 1, as a Wasserstein loss requires.

        With hidden units of unit norm, the validity's slope is at most the L1 norm of its output weights.
        """
        self.hidden.weight /= self.hidden.weight.norm(dim=1, keepdim=True).clamp(min=1)
        self.output.weight[:2] /= self.output.weight[:2].abs().sum(1, keepdim=True).clamp(min=1)
