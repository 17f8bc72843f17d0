"""Gains by the size of a hospital, and what they say about each one."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from scipy.special import ndtri, softmax

from fedsim.core.arrays import Array
from fedsim.results.estimates import MIN_EVENTS, SIZE_BANDS, PairCounts

_NEXT_BAND = dict(pairwise(SIZE_BANDS))
# How far the true gains of hospitals of one size may spread: a half-normal prior on their SD.
_SPREADS, _LIKELY_SPREAD = np.linspace(0, 0.4, 201), 0.1


def size_groups(counts: Mapping[int, PairCounts]) -> dict[str, list[int]]:
    """Bands by label. A thin one joins the next, but no further: far larger hospitals say little about it."""
    groups, bands = {}, sorted(band for band in counts if band in SIZE_BANDS)
    while bands:
        group = [bands.pop(0)]
        if counts[group[0]].rarer_units < 2 * MIN_EVENTS and bands and bands[0] == _NEXT_BAND[group[0]]:
            group.append(bands.pop(0))
        above = _NEXT_BAND.get(group[-1])
        groups[f"{group[0]:,} to {above - 1:,}" if above else f"{group[0]:,} or more"] = group
    return groups


def shrunken(own: Array, own_se: Array, typical: Array, typical_se: Array) -> Sequence[Array]:
    """Each hospital's gain, drawn towards the one typical of its size, with a 95% interval.

    A hospital without a standard error rests on the others alone. Few hospitals tell little about how much
    they truly differ, so that spread is averaged over rather than estimated.
    """
    known = own_se > 0
    variance = _SPREADS[:, None] ** 2  # [spread, hospital], as is all below
    noise, surplus = np.where(known, own_se**2, np.inf), np.where(known, own - typical, 0)
    total = (variance + noise)[:, known]
    misfit = (np.log(total) + surplus[known] ** 2 / total).sum(axis=1) + (_SPREADS / _LIKELY_SPREAD) ** 2
    belief, trust = softmax(-misfit / 2), variance / (variance + noise)
    means = typical + trust * surplus
    mean = belief @ means
    error = belief @ ((1 - trust) * variance + ((1 - trust) * typical_se) ** 2 + (means - mean) ** 2)
    half = ndtri(0.975) * np.sqrt(error)
    return mean, mean - half, mean + half
