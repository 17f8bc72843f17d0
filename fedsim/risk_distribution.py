"""How a model's risks are spread over all hospitals, from a few sums that each cover every patient.

Log odds are squashed into an interval, where "a outranks b" is a square wave in their difference. Its Fourier
series parts into sums over a and sums over b, so the summed waves let any site rank its own stays among all.
Cutting the series short blurs ranks over about 20 patients, and no bin's edge singles anybody out.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from fedsim.core.arrays import Array

_STAYS_PER_WAVE, _MOST_WAVES = 20, 40
_SPAN = 0.85 * np.pi  # short of the half turn, where the square wave falls back
_SQUASH = 1.3  # per standard deviation
_LEAST_SPREAD = 1e-3
_GRID = (np.arange(1024) + 0.5) / 1024


def wave_count(stays: float) -> int:
    return int(np.clip(stays // _STAYS_PER_WAVE, 2, _MOST_WAVES))


def moments(log_odds: Array) -> Array:
    return np.array([len(log_odds), log_odds.sum(), (log_odds**2).sum()], np.float64)


def centre_and_spread(summed_moments: Array) -> Array:
    centre, square = summed_moments[1:] / max(summed_moments[0], 1)
    return np.array([centre, np.sqrt(max(square - centre**2, _LEAST_SPREAD**2))])


def wave_sums(log_odds: Array, scale: Array, count: int) -> Array:
    """The number of stays, then their summed cosines and sines. `scale` is a centre and a spread."""
    waves = _waves(log_odds, scale, count).sum(axis=0)
    return np.concatenate([[len(log_odds)], waves.real, waves.imag])


def _waves(log_odds: Array, scale: Array, count: int) -> Array:
    """[stay, odd harmonic]."""
    first = np.exp(1j * _SPAN * expit(_SQUASH * (log_odds - scale[0]) / scale[1]))
    waves: Array = np.vander(first**2, count, increasing=True) * first[:, None]
    return waves


@dataclass(frozen=True)
class RiskDistribution:
    scale: Array
    sums: Array  # `wave_sums`, over all sites

    def ranks(self, log_odds: Array) -> Array:
        """The share of all stays that each outranks. A tie counts half, and two stays' halves add up to 1."""
        cosines, sines = self.sums[1:].reshape(2, -1) / max(self.sums[0], 1)
        harmonics = 2 * np.arange(len(sines)) + 1
        taper = (1 - (harmonics / (2 * len(sines) + 2)) ** 6) ** 2  # against ripples beside tied risks
        series = 2 / (np.pi * harmonics) * taper * (cosines - 1j * sines)
        ranks: Array = 0.5 + (_waves(log_odds, self.scale, len(sines)) * series).imag.sum(axis=1)
        return ranks

    @cached_property
    def grid(self) -> tuple[Array, Array]:
        """Rising log odds, and the share of the stays at each."""
        log_odds = self.scale[0] + self.scale[1] / _SQUASH * logit(_GRID)
        ranks = self.ranks((log_odds[1:] + log_odds[:-1]) / 2).clip(0, 1)
        rising = (np.maximum.accumulate(ranks) + np.minimum.accumulate(ranks[::-1])[::-1]) / 2
        return log_odds, np.diff(rising, prepend=0, append=1)
