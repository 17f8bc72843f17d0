"""Scaled, filled model inputs."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Steps past a sample's length are finite padding, on which no risk may depend."""

    # [sample, step, feature], carried forward. Before a first observation: 0 (the training mean) for a
    # number, -1 for a category.
    series: Tensor
    # [sample, step, feature]: time since the last observation; 0 at one, infinite before the first.
    gaps: Tensor
    static: Tensor  # [sample, feature], filled like `series`
    static_observed: Tensor  # bool [sample, feature]
    summaries: Tensor  # [sample, summary]
    times: Tensor  # [sample, step]
    lengths: Tensor  # [sample]

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, rows: Tensor | slice) -> Self:
        return self._map(lambda tensor: tensor[rows])

    def to(self, device: torch.device) -> Self:
        return self._map(lambda tensor: tensor.to(device))

    def at_last_step(self, steps: Tensor) -> Tensor:
        """Picks [sample, ...] from [sample, step, ...]."""
        return steps[torch.arange(len(self), device=steps.device), self.lengths - 1]

    def at_last_step_by_column(self, steps: Tensor) -> Tensor:
        """Picks [sample, ...] from [step, ..., sample], so that the gradient keeps that layout too."""
        return steps[self.lengths - 1, ..., torch.arange(len(self), device=steps.device)]

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(**{field.name: change(getattr(self, field.name)) for field in fields(self)})
