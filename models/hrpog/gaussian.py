"""A Gaussian per class with one covariance, which can absorb further samples."""

import torch
from torch import Tensor, nn

SMALLEST_VARIANCE = 1e-6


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
