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
WAVE_SUMS = 1 + 2 * _MOST_WAVES
_GRID = (np.arange(1024) + 0.5) / 1024


def moments(log_odds: Array) -> Array:
    return np.array([len(log_odds), log_odds.sum(), (log_odds**2).sum()], np.float64)


def scale_of(summed_moments: Array) -> Array:
    """The centre and the spread of the log odds, and how many waves so many stays allow."""
    centre, square = summed_moments[1:] / max(summed_moments[0], 1)
    waves = np.clip(summed_moments[0] // _STAYS_PER_WAVE, 2, _MOST_WAVES)
    return np.array([centre, np.sqrt(max(square - centre**2, _LEAST_SPREAD**2)), waves])


def wave_sums(log_odds: Array, scale: Array) -> Array:
    """The number of stays, then their summed cosines and sines. Waves past the scale's number are 0."""
    waves = np.zeros(_MOST_WAVES, complex)
    waves[: int(scale[2])] = _waves(log_odds, scale).sum(axis=0)
    return np.concatenate([[len(log_odds)], waves.real, waves.imag], dtype=np.float32)


def _waves(log_odds: Array, scale: Array) -> Array:
    """[stay, odd harmonic]."""
    first = np.exp(1j * _SPAN * expit(_SQUASH * (log_odds - scale[0]) / scale[1]))
    waves: Array = np.vander(first**2, int(scale[2]), increasing=True) * first[:, None]
    return waves


@dataclass(frozen=True)
class RiskDistribution:
    scale: Array
    sums: Array  # `wave_sums`, over all sites

    def ranks(self, log_odds: Array) -> Array:
        """The share of all stays that each outranks. A tie counts half, and two stays' halves add up to 1."""
        cosines, sines = self.sums[1:].reshape(2, -1)[:, : int(self.scale[2])] / max(self.sums[0], 1)
        harmonics = 2 * np.arange(len(sines)) + 1
        taper = (1 - (harmonics / (2 * len(sines) + 2)) ** 6) ** 2  # against ripples beside tied risks
        series = 2 / (np.pi * harmonics) * taper * (cosines - 1j * sines)
        ranks: Array = 0.5 + (_waves(log_odds, self.scale) * series).imag.sum(axis=1)
        return ranks

    @cached_property
    def grid(self) -> tuple[Array, Array]:
        """Rising log odds, and the share of the stays at each."""
        log_odds = self.scale[0] + self.scale[1] / _SQUASH * logit(_GRID)
        ranks = self.ranks((log_odds[1:] + log_odds[:-1]) / 2).clip(0, 1)
        rising = (np.maximum.accumulate(ranks) + np.minimum.accumulate(ranks[::-1])[::-1]) / 2
        return log_odds, np.diff(rising, prepend=0, append=1)
