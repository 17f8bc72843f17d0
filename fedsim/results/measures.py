"""Every score, for many groups of stays and many bootstrap replicates at once."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import expit

from fedsim.core.arrays import Array
from fedsim.metrics import BINS_PER_LOG_ODDS, UNITS, UNSCORED, summed_log_losses

RANKING = ("auroc", "auprc")
CLINICAL = (
    "brier",
    "calibration_slope",
    "calibration_intercept",
    "sensitivity",
    "specificity",
    "precision",
    "alert_rate",
    "accuracy",
    "f1",
)
MEASURES = (*RANKING, "log_loss", *CLINICAL)
_NEWTON_STEPS, _CONVERGED = 100, 1e-9


class Measures:
    """Each score is [group, replicate], and NaN where it is undefined."""

    def __init__(self, cells: pd.DataFrame, group: Array, weights: Array | None = None) -> None:
        """`cells` are rows of scores.parquet, and `group` numbers them from 0 without gaps.

        `weights` is [unit, replicate]; by default there is one replicate, in which every stay counts once.
        """
        self._group, self._count = group, int(group.max(initial=-1)) + 1
        self._weights = np.ones((UNITS, 1)) if weights is None else weights
        self._bins, self._unit, self._negatives, self._positives, self._alert = (
            cells[name].to_numpy(np.int64) for name in ("bin", "unit", "negatives", "positives", "alert")
        )
        self._stays, self._log_odds = self._negatives + self._positives, self._bins / BINS_PER_LOG_ODDS
        self.n, self.events = (self._count_of(part) for part in (self._stays, self._positives))
        self._unscored = self._count_of(self._bins == UNSCORED) > 0

    def score(self, name: str) -> Array:
        with np.errstate(all="ignore"):
            values: Array = getattr(self, f"_{name}")()
        return np.where(self._unscored[:, None] | ~np.isfinite(values), np.nan, values)

    def units(self) -> Array:
        """[outcome, group]: how many units hold each outcome. The rarer is what an interval has to go on."""
        pairs = [
            np.unique((self._group * UNITS + self._unit)[stays > 0])
            for stays in (self._negatives, self._positives)
        ]
        return np.array([np.bincount(pair // UNITS, minlength=self._count) for pair in pairs])

    def _plain_sum(self, per_row: Array) -> Array:
        return np.bincount(self._group, per_row, self._count)

    def _count_of(self, per_row: Array) -> Array:
        return self._plain_sum(per_row).astype(np.int64)

    def _sum(self, per_row: Array, into: Array | None = None) -> Array:
        """Weighted sums by group, or by the rows' numbers in `into`."""
        into = self._group if into is None else into
        matrix = csr_array((per_row.astype(float), (into, self._unit)), (into.max(initial=-1) + 1, UNITS))
        return np.asarray(matrix @ self._weights)

    def _share(self, part: Array, whole: Array) -> Array:
        share: Array = self._sum(part) / self._sum(whole)
        return share

    def _log_loss(self) -> Array:
        return self._share(summed_log_losses(self._log_odds, self._negatives, self._positives), self._stays)

    def _brier(self) -> Array:
        risk = expit(self._log_odds)
        return self._share(self._positives * (1 - risk) ** 2 + self._negatives * risk**2, self._stays)

    def _sensitivity(self) -> Array:
        return self._share(self._alert * self._positives, self._positives)

    def _specificity(self) -> Array:
        return self._share((1 - self._alert) * self._negatives, self._negatives)

    def _precision(self) -> Array:
        return self._share(self._alert * self._positives, self._alert * self._stays)

    def _alert_rate(self) -> Array:
        return self._share(self._alert * self._stays, self._stays)

    def _accuracy(self) -> Array:
        return self._share(np.where(self._alert, self._positives, self._negatives), self._stays)

    def _f1(self) -> Array:
        return self._share(2 * self._alert * self._positives, self._alert * self._stays + self._positives)

    @cached_property
    def _levels(self) -> tuple[Array, Array, Array]:
        """Each level's group, negatives and positives. Levels fall in risk within a group.

        Neighbouring bins without a positive rank alike and make one level, which saves most of the work.
        """
        order = np.lexsort([~self._bins, self._group])
        group, bins = self._group[order], self._bins[order]
        new_group = np.diff(group, prepend=-1) != 0
        tie = np.cumsum(new_group | (bins != np.roll(bins, 1))) - 1
        has_positive = (np.bincount(tie, self._positives[order]) > 0)[tie]
        new_level = new_group | ((tie != np.roll(tie, 1)) & (has_positive | np.roll(has_positive, 1)))
        level = np.empty_like(order)
        level[order] = np.cumsum(new_level) - 1
        return group[new_level], self._sum(self._negatives, level), self._sum(self._positives, level)

    def _by_group(self, per_level: Array) -> Array:
        group = self._levels[0]
        return np.asarray(csr_array((np.ones(len(group)), (group, np.arange(len(group))))) @ per_level)

    def _at_or_above(self, per_level: Array) -> Array:
        """Running sums that restart in each group, since its first level cancels the group before."""
        running = per_level.copy()
        running[np.flatnonzero(np.diff(self._levels[0])) + 1] -= self._by_group(per_level)[:-1]
        return running.cumsum(axis=0, out=running)

    @cached_property
    def _found(self) -> Array:
        return self._at_or_above(self._levels[2])

    def pairs(self) -> tuple[Array, Array]:
        """Of the pairs of stays with and without the outcome: those in the right order, and all."""
        _, negatives, positives = self._levels
        concordant = self._by_group(negatives * (self._found - positives / 2))  # a tie counts half
        return concordant, self._by_group(negatives) * self._by_group(positives)

    def _auroc(self) -> Array:
        auroc: Array = np.divide(*self.pairs())
        return auroc

    def _auprc(self) -> Array:
        """Average precision, without interpolation."""
        _, negatives, positives = self._levels
        precision = self._found / self._at_or_above(positives + negatives).clip(min=1)
        average = self._by_group(positives * precision) / self._by_group(positives)
        return np.where(self._by_group(negatives) > 0, average, np.nan)

    def _calibration_intercept(self) -> Array:
        """Calibration in the large: the shift in log odds that the outcomes ask for, at a slope of 1."""
        return self._regression(self._log_odds, np.ones((len(self._bins), 1)))

    def _calibration_slope(self) -> Array:
        centred = self._log_odds - (self._plain_sum(self._stays * self._log_odds) / self.n)[self._group]
        slope = self._regression(np.zeros(len(centred)), np.column_stack([np.ones(len(centred)), centred]))
        # Where the risks separate the outcomes, no finite slope fits best.
        low, high = (
            [
                pd.Series(self._log_odds).where(stays > 0).groupby(self._group).agg(end).to_numpy()
                for stays in (self._negatives, self._positives)
            ]
            for end in ("min", "max")
        )
        return np.where(((low[1] < high[0]) & (low[0] < high[1]))[:, None], slope, np.nan)

    def _regression(self, offset: Array, terms: Array) -> Array:
        """The last coefficient of a logistic regression in each group. A replicate takes one Newton step."""
        coefficients = np.zeros((self._count, terms.shape[1]))
        fittable = (self.events > 0) & (self.events < self.n) & ~self._unscored
        for _ in range(_NEWTON_STEPS):
            risk = expit(offset + (terms * coefficients[self._group]).sum(axis=1))
            variance, residual = self._stays * risk * (1 - risk), self._positives - self._stays * risk
            information = [
                [self._plain_sum(variance * row * column) for row in terms.T] for column in terms.T
            ]
            inverse = np.linalg.pinv(np.transpose(information), hermitian=True)
            gradient = np.transpose([self._plain_sum(residual * term) for term in terms.T])
            step = np.einsum("gij,gj->gi", inverse, gradient) * fittable[:, None]
            size = np.abs(step).max(axis=1)
            if (size < _CONVERGED).all():
                break
            coefficients += step / size.clip(min=1)[:, None]  # a long step can overshoot for good
        moved = self._sum(residual * (terms * inverse[self._group, -1]).sum(axis=1))
        return np.where((fittable & (size < _CONVERGED))[:, None], coefficients[:, -1:] + moved, np.nan)
