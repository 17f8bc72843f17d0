"""Standardisation fitted from sums, so that hospitals can share it.

Counts come first. A flag's sum is such a count, and other values are summed only in the columns where the
counts show enough patients: a sum over one patient is her value.
"""

import numpy as np
import torch
from torch import Tensor, nn

from fedsim.core.arrays import Array

LIMIT = 5.0  # standard deviations
# Values are zeros, ones or others. The last three rows count patients with at least one such value.
COUNTS = (
    "cells",
    "zeros",
    "ones",
    "others",
    "patients with zeros",
    "patients with ones",
    "patients with others",
)
_WILD_DEVIATIONS, _MORE_AMONG_FEW = 20, 100


def without_wild_values(values: Array) -> Array:
    """[sample, step, column], with NaN for values so far out that one would flatten all the others.

    The yardstick is the median deviation of the distinct values, which a column of mostly zeros has too.
    """
    ordered = np.sort(values.reshape(-1, values.shape[2]).T, axis=1) if values.size else None
    if ordered is None:
        return values
    ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]] = np.nan
    distinct = (~np.isnan(ordered)).sum(axis=1)

    def median(rows: Array) -> Array:
        return np.take_along_axis(np.sort(rows, axis=1), distinct[:, None] // 2, axis=1)[:, 0]

    centre = median(ordered)
    fence = median(np.abs(ordered - centre[:, None])) * (
        _WILD_DEVIATIONS + _MORE_AMONG_FEW / distinct.clip(1)
    )
    return np.where(np.abs(values - centre) > fence, np.nan, values)


def _kinds(values: Array) -> list[Array]:
    zeros, ones = values == 0, values == 1
    return [zeros, ones, ~(zeros | ones | np.isnan(values))]


def counts(values: Array, patients: Array, cells: Array | int) -> Array:
    """[COUNTS, column] of [sample, step, column]."""
    order, kinds = patients.argsort(kind="stable"), _kinds(values)
    firsts = np.unique(patients[order], return_index=True)[1]
    by_patient = [np.logical_or.reduceat(kind[order].any(axis=1), firsts).sum(axis=0) for kind in kinds]
    rows = [np.broadcast_to(cells, values.shape[2]), *(kind.sum(axis=(0, 1)) for kind in kinds), *by_patient]
    return np.array(rows, np.int64)


def sums(values: Array) -> Array:
    """[total and total of squares, column] of the values other than 0 and 1."""
    others = np.where(_kinds(values)[2], values, 0)
    squares = np.einsum("stc,stc->c", others, others, dtype=np.float64)
    return np.stack([others.sum(axis=(0, 1), dtype=np.float64), squares])


def may_sum(counted: Array, min_cell: int) -> Array:
    opened: Array = counted[-1] >= min_cell
    return opened


def moments(counted: Array, summed: Array, opened: Array) -> Array:
    """COUNTS, then the sums, then the other values and their patients once more, as far as they were summed.

    Those of separate sets of samples add up.
    """
    return np.concatenate([counted, summed * opened, counted[[3, 6]] * opened])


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

    def absorb(self, summed_moments: Array, min_cell: int) -> None:
        rows = torch.tensor(summed_moments, device=self.centre.device)
        cells, zeros, ones, all_others, with_zeros, with_ones, _, total, squares, others, with_others = rows
        count = zeros + ones + others
        mean = (ones + total) / count
        deviation = ((ones + squares) / count - mean**2).clamp(min=0).sqrt()
        constant = deviation <= 1e-5 * mean.abs()
        # A flag that sets apart fewer patients than `min_cell` would have a weight that is about them.
        flag = (with_ones >= min_cell) & ((with_zeros == 0) | (with_zeros >= min_cell))
        fresh = (self.spread == 0) & (flag | (with_others >= min_cell))
        self.centre[fresh] = mean[fresh].float()
        self.spread[fresh] = torch.where(constant, mean.abs().clamp(min=1), deviation)[fresh].float()
        self.cells += cells.float()
        self.observed += (zeros + ones + all_others).float()

    def standardise(self, values: Array) -> Array:
        centre, spread = self.centre.cpu().numpy(), self.spread.cpu().numpy()
        scaled: Array = (values - centre) / np.where(spread > 0, spread, np.nan)
        return scaled.clip(-LIMIT, LIMIT)
