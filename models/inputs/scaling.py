"""Standardisation fitted from summed statistics, so that hospitals can share it."""

import numpy as np
import torch
from torch import Tensor, nn

from fedsim.core.arrays import Array

LIMIT = 5.0  # standard deviations
MOMENTS = ("cells", "count", "total", "total of squares")


def moments(values: Array, patients: Array, min_cell: int) -> Array:
    """MOMENTS of each column of [sample, step, column], but the first, which the caller fills in.

    A column is left at zero unless `min_cell` patients contribute to its total.
    """
    observed = ~np.isnan(values)
    filled = np.where(observed, values, 0)
    contributes = np.zeros((patients.max() + 1, values.shape[2]), bool)
    np.logical_or.at(contributes, patients, (filled != 0).any(axis=1))
    count = observed.sum(axis=(0, 1))
    total = filled.sum(axis=(0, 1), dtype=np.float64)
    squares = np.einsum("stc,stc->c", filled, filled, dtype=np.float64)
    sums: Array = np.stack([np.zeros_like(total), count, total, squares])
    sums[:, contributes.sum(axis=0) < min_cell] = 0
    return sums


class Scaler(nn.Module):
    """A column's scaling is set when it is first seen, then stays. Until then it is not measured."""

    centre: Tensor
    spread: Tensor  # 0 until the column is seen
    cells: Tensor
    observed: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        for name in ("centre", "spread", "cells", "observed"):
            self.register_buffer(name, torch.zeros(columns))

    @property
    def presence(self) -> Tensor:
        """The share of cells with a value, over all that has arrived: PRISM's rho."""
        return self.observed / self.cells.clamp(min=1)

    def absorb(self, summed_moments: Array) -> None:
        cells, count, total, squares = torch.tensor(summed_moments, device=self.centre.device)
        mean = total / count
        deviation = (squares / count - mean**2).clamp(min=0).sqrt()
        constant = deviation <= 1e-5 * mean.abs()
        fresh = (self.spread == 0) & (count > 0)
        self.centre[fresh] = mean[fresh].float()
        self.spread[fresh] = torch.where(constant, mean.abs().clamp(min=1), deviation)[fresh].float()
        self.cells += cells.float()
        self.observed += count.float()

    def standardise(self, values: Array) -> Array:
        centre, spread = self.centre.cpu().numpy(), self.spread.cpu().numpy()
        scaled: Array = (values - centre) / np.where(spread > 0, spread, np.nan)
        return scaled.clip(-LIMIT, LIMIT)
