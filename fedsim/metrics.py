"""Histograms of risks, which add up across hospitals where scores such as AUROC do not."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedsim.core.arrays import Array

BINS_PER_LOG_ODDS = 2**16
# The bin of patients for whom there was no model. It makes every score that includes them undefined.
UNSCORED = np.iinfo(np.int64).min
_LARGEST_LOG_ODDS = 30.0
# With fewer validation events than this, stopping early would follow noise.
MIN_VALIDATION_EVENTS = 25
# Patients are dealt to this many units, and the bootstrap resamples units: a patient's stays move together.
UNITS = 2**12


def bounded(log_odds: Array) -> Array:
    if np.isnan(log_odds).any():
        raise FloatingPointError("the model gave a risk that is not a number")
    return log_odds.clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)


def risk_bins(log_odds: Array | None, stays: int) -> Array:
    """`log_odds` is None where there is no model."""
    if log_odds is None:
        return np.full(stays, UNSCORED)
    return np.asarray(np.rint(bounded(log_odds) * BINS_PER_LOG_ODDS), np.int64)


@dataclass(frozen=True)
class Histogram:
    """Only the occupied bins, in rising order of risk."""

    bins: Array
    negatives: Array
    positives: Array

    @classmethod
    def of(cls, log_odds: Array | None, labels: Array) -> "Histogram":
        return cls.from_table(np.column_stack([risk_bins(log_odds, len(labels)), labels == 0, labels == 1]))

    @classmethod
    def from_table(cls, table: Array) -> "Histogram":
        """From rows of (bin, negatives, positives), in any order and with repeats."""
        bins, position = np.unique(table[:, 0], return_inverse=True)
        negatives, positives = (
            np.bincount(position, table[:, side], len(bins)).astype(np.int64) for side in (1, 2)
        )
        return cls(bins, negatives, positives)

    @classmethod
    def pooled(cls, parts: Iterable["Histogram"]) -> "Histogram":
        return cls.from_table(np.concatenate([np.zeros((0, 3), np.int64), *(part.table() for part in parts)]))

    def table(self) -> Array:
        return np.column_stack([self.bins, self.negatives, self.positives])

    @property
    def events(self) -> int:
        return int(self.positives.sum())

    @property
    def size(self) -> int:
        return self.events + int(self.negatives.sum())

    @property
    def scored(self) -> bool:
        return len(self.bins) > 0 and self.bins[0] != UNSCORED

    @property
    def log_odds(self) -> Array:
        return self.bins / BINS_PER_LOG_ODDS


def summed_log_losses(log_odds: Array, negatives: Array, positives: Array) -> Array:
    losses: Array = positives * np.logaddexp(0, -log_odds) + negatives * np.logaddexp(0, log_odds)
    return losses


def pairs_within(sites: Array, bins: Array, labels: Array) -> Array:
    """Of the pairs of one site's stays with and without the outcome: those in the right order, and all.

    Both are doubled, since a tie counts half. Their ratio is the within-site AUROC.
    """
    levels = int(bins.size) + 1
    site = np.unique(sites, return_inverse=True)[1] * levels
    place = site + np.unique(bins, return_inverse=True)[1]
    others, site, place = np.sort(place[labels == 0]), site[labels == 1], place[labels == 1]
    first, below, not_above, last = np.searchsorted(others, [site, place, place + 1, site + levels]).sum(
        axis=1
    )
    return np.array([below + not_above - 2 * first, 2 * (last - first)], np.int64)
