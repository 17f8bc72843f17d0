"""Scores and their differences, with intervals from a Poisson bootstrap of patients.

A patient's weights follow from their unit alone, so they are the same at every site and in every arm:
histograms add up across sites, and differences between arms are paired.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from fedsim.core.arrays import Array
from fedsim.core.seeding import derive_seed
from fedsim.data.cohort import ALL
from fedsim.metrics import UNITS

REPLICATES = 1_000
# With fewer patients of the rarer outcome, intervals miss the truth far more often than they claim.
MIN_EVENTS = 10
WITHIN, HELD_OUT = "within_site_auroc", "held_out_auroc"
OVER_TIME = ("next_period_auroc", "forgetting")
# Why a difference has no interval.
TOO_FEW, NO_MODEL, OTHER_PATIENTS = "too few events to tell", "no model to compare", "other test patients"


@functools.cache
def unit_weights() -> Array:
    """[unit, replicate]. The first replicate is the sample itself."""
    weights = np.random.default_rng(derive_seed("bootstrap")).poisson(1, (UNITS, 1 + REPLICATES))
    weights[:, 0] = 1
    return weights.astype(np.float64)


@dataclass(frozen=True)
class Estimate:
    """A score on one group of test stays."""

    replicates: Array  # of the mean over seeds, starting with the score itself
    by_seed: Array
    stays: tuple[tuple[int, int], ...]  # for each seed, how many, and how many with the outcome
    rarer_units: int
    strata: int = 1  # that the score is a mean over
    is_difference: bool = False

    @classmethod
    def over_seeds(cls, seeds: Sequence["Estimate"]) -> "Estimate":
        return cls(
            np.mean([seed.replicates for seed in seeds], axis=0),
            np.concatenate([seed.by_seed for seed in seeds]),
            tuple(stays for seed in seeds for stays in seed.stays),
            min(seed.rarer_units for seed in seeds),
            max(seed.strata for seed in seeds),
        )

    def minus(self, other: "Estimate") -> "Estimate":
        replicates, by_seed = self.replicates - other.replicates, self.by_seed - other.by_seed
        return replace(self, replicates=replicates, by_seed=by_seed, is_difference=True)

    @property
    def value(self) -> float:
        return float(self.replicates[0])

    @property
    def sd(self) -> float:
        return float(self.by_seed.std(ddof=1)) if len(self.by_seed) > 1 else np.nan

    @property
    def freedom(self) -> int:
        return self.rarer_units - self.strata

    def interval(self) -> tuple[float, float]:
        """Percentiles that cover 95%. They widen as Student's t does, or few events would give too little."""
        freedom = self.freedom
        drawn = self.replicates[1:][~np.isnan(self.replicates[1:])]
        if np.isnan(self.value) or freedom < MIN_EVENTS - 1 or len(drawn) < REPLICATES / 2:
            return np.nan, np.nan
        tail = ndtr(np.sqrt(self.rarer_units / freedom) * stdtrit(freedom, 0.025))
        low, high = np.interp(
            [tail, 1 - tail], np.arange(1, len(drawn) + 1) / (len(drawn) + 1), np.sort(drawn)
        )
        # A sensitivity of 12 in 12 is the same in every replicate, and still not certain.
        return (float(low), float(high)) if low < high or self.is_difference else (np.nan, np.nan)

    def columns(self) -> dict[str, float]:
        low, high = self.interval()
        n, events = self.stays[0]
        return {"value": self.value, "low": low, "high": high, "sd": self.sd, "n": n, "events": events}


UNDEFINED = Estimate(np.full(1 + REPLICATES, np.nan), np.full(1, np.nan), ((0, 0),), 0)

Key = tuple[str, str, str]  # what the stays are grouped by, the group, and the score
Estimates = dict[Key, Estimate]


def overall(score: str) -> Key:
    return "site", ALL, score


def over_seeds(seeds: Sequence[Estimates]) -> Estimates:
    keys = dict.fromkeys(key for seed in seeds for key in seed)
    return {key: Estimate.over_seeds([seed.get(key, UNDEFINED) for seed in seeds]) for key in keys}


def difference(estimate: Estimate, reference: Estimate) -> dict[str, Any]:
    """Finished figures. `obstacle` says why there is no interval, and is empty if there is one."""
    paired = estimate.stays == reference.stays
    gap = estimate.minus(reference if paired else UNDEFINED)
    figures: dict[str, Any] = gap.columns() | {"se": np.nan, "freedom": np.nan, "obstacle": ""}
    if not paired:
        figures["obstacle"] = OTHER_PATIENTS
    elif np.isnan(figures["low"]):
        figures["obstacle"] = NO_MODEL if np.isnan(gap.value) and estimate.rarer_units else TOO_FEW
    else:
        figures |= _with_luck(gap, figures["low"], figures["high"])
    figures["difference"] = figures.pop("value")
    return figures | {"arm_value": estimate.value, "reference_value": reference.value}


def _with_luck(gap: Estimate, low: float, high: float) -> dict[str, float]:
    """Adds the error of a mean over few seeds to that of the patients, with Satterthwaite's freedom."""
    patients, seeds = float(np.nanstd(gap.replicates[1:], ddof=1)), len(gap.by_seed)
    if not gap.sd > 0:
        return {"se": patients, "freedom": gap.freedom}
    luck = gap.sd / np.sqrt(seeds)
    se = np.hypot(patients, luck)
    freedom = se**4 / (patients**4 / gap.freedom + luck**4 / (seeds - 1))
    sides = np.array([gap.value - low, high - gap.value]).clip(min=0) / stdtrit(gap.freedom, 0.975)
    below, above = stdtrit(freedom, 0.975) * np.hypot(sides, luck)
    return {"low": gap.value - below, "high": gap.value + above, "se": se, "freedom": freedom}


@dataclass(frozen=True)
class PairCounts:
    """Pairs of one hospital's test stays, one with the outcome and one without, summed over hospitals."""

    concordant: Array  # by replicate: those in the right order, and half of the ties
    pairs: Array
    hospitals: int
    n: int
    events: int
    # Units of each outcome, at the hospitals that have both.
    positive_units: int
    negative_units: int

    def __add__(self, other: "PairCounts") -> "PairCounts":
        return PairCounts(*(ours + getattr(other, name) for name, ours in vars(self).items()))

    @property
    def rarer_units(self) -> int:
        return min(self.positive_units, self.negative_units)

    def auroc(self) -> Estimate:
        replicates = self.concordant / np.where(self.pairs > 0, self.pairs, np.nan)
        return Estimate(replicates, replicates[:1], ((self.n, self.events),), self.rarer_units)


NO_PAIRS = PairCounts(np.zeros(1 + REPLICATES), np.zeros(1 + REPLICATES), 0, 0, 0, 0, 0)
# Hospitals are banded by their test stays, so that each can place itself without knowing the others.
SIZE_BANDS = (1, 5, 10, 30, 100, 300, 1_000, 3_000)
HELD_OUT_BAND = 0
RESAMPLED_WHOLE = 10  # a hospital with fewer test stays is one unit of the within-site AUROC


def size_band(test_stays: int) -> int:
    """The fewest test stays of a hospital in the same band."""
    return max(edge for edge in SIZE_BANDS if edge <= test_stays)
