"""Prototype patients, their similarity to patients, and the graph over both (PRISM, eq. 15-18)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedsim.core.arrays import Array

_SMALLEST_DISTANCE = 1e-3  # keeps eq. 15 finite for two patients who coincide


def logit_parameter(share: float) -> nn.Parameter:
    """A learned share, read through a sigmoid so that it stays within (0, 1)."""
    return nn.Parameter(torch.tensor(share).logit())


def mean_squared_distances(left: Tensor, right: Tensor) -> Tensor:
    """Eq. 16 for all pairs, as a matrix product."""
    squares = left.square().sum(1, keepdim=True) + right.square().sum(1)
    return (torch.addmm(squares, left, right.T, alpha=-2) / left.shape[1]).clamp(min=0)


def _terms(position: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    square = (position * position).sum(1, keepdim=True)
    return position, square, torch.ones_like(square), (1 - confidence).exp()


_PLAIN_DISTANCES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cosine": lambda left, right: 1 - functional.normalize(left) @ functional.normalize(right).T,
    "l1": lambda left, right: torch.cdist(left, right, p=1) / left.shape[1],
    "l2": mean_squared_distances,
}


class Prototypes(nn.Module):
    """Room for `capacity` prototypes, of which the first `active` are in use: small data fills fewer."""

    # Row k of each of these belongs to prototype k.
    ROWS = ("centres", "confidences")
    active: Tensor

    def __init__(self, capacity: int, width: int, feature_count: int, hidden: int, similarity: str) -> None:
        super().__init__()
        self.similarity = similarity
        self.centres = nn.Parameter(torch.zeros(capacity, width))
        self.confidences = nn.Parameter(torch.ones(capacity, feature_count))
        self.zeta = logit_parameter(0.05)
        self.convolution = nn.Linear(width, hidden)
        self.update = nn.Linear(hidden, width)
        # Eq. 18 starts as the identity; at random it would move every prototype the same way.
        nn.init.zeros_(self.update.weight)
        nn.init.zeros_(self.update.bias)
        self.register_buffer("active", torch.tensor(0))
        self.count = 0  # `active` as a Python number, which a GPU need not be asked for

    def place(self, centres: Array) -> None:
        self.count = len(centres)
        self.active.fill_(self.count)
        with torch.no_grad():
            self.centres[: self.count] = torch.tensor(centres)

    def distances(self, left: tuple[Tensor, Tensor], right: tuple[Tensor, Tensor]) -> Tensor:
        """The denominator of eq. 15, between two sets of (position, confidence)."""
        if self.similarity != "confidence":
            return _PLAIN_DISTANCES[self.similarity](left[0], right[0])
        # One product gives both terms, with no further pass over all pairs.
        zeta = self.zeta.sigmoid()
        near, doubt = (1 - zeta) / left[0].shape[1], zeta / left[1].shape[1]
        position, square, one, unsure = terms = _terms(*left)
        others = terms if right is left else _terms(*right)
        scaled = torch.cat([near * torch.cat([-2 * position, one, square], 1), doubt * unsure], 1)
        return scaled @ torch.cat(others, 1).T

    def forward(self, position: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor]:
        """Each patient's updated prototype, and its index."""
        stored = self.centres[: self.count], self.confidences[: self.count]
        with torch.no_grad():
            # In double precision, so that rounding that varies with the batch does not break a near tie.
            patients = position.double(), confidence.double()
            nearest = self.distances(patients, (stored[0].double(), stored[1].double())).argmin(1)
        nodes = stored
        # When scoring, the batch stays out of the graph: risks must not depend on batch-mates.
        if self.training:
            nodes = torch.cat([stored[0], position]), torch.cat([stored[1], confidence])
        adjacency = functional.threshold(self.distances(nodes, nodes), _SMALLEST_DISTANCE, _SMALLEST_DISTANCE)
        adjacency = adjacency.fill_diagonal_(1).reciprocal()
        scale = adjacency.sum(1, keepdim=True).rsqrt()
        mixed = scale[nearest] * (adjacency[nearest] @ (scale * nodes[0]))
        return stored[0][nearest] + self.update(self.convolution(mixed).relu()), nearest

    def clustering_loss(self, position: Tensor, confidence: Tensor, nearest: Tensor) -> Tensor:
        """Keeps the prototypes among the patients while the encoder moves. It trains the prototypes alone."""
        position, confidence = position.detach(), confidence.detach()
        distances = mean_squared_distances(position, self.centres[: self.count])
        to_members = distances.gather(1, nearest[:, None]).mean()
        # Without this pull, a prototype that nobody is nearest to would never be used again.
        to_closest = distances.min(0).values.mean()
        # All confidences also follow the batch: a prototype that kept its initial 1 would attract everyone.
        confidences = self.confidences[: self.count]
        doubt = (confidences[nearest] - confidence).square().mean() + (
            confidences - confidence.mean(0)
        ).square().mean()
        return to_members + 0.3 * to_closest + doubt
