"""Weighted k-means, for the first prototypes."""

import numpy as np
from scipy.cluster.vq import vq

from fedsim.core.arrays import Array

_LLOYD_STEPS = 20


def nearest_centre(points: Array, centres: Array) -> Array:
    nearest: Array = vq(points, centres)[0]
    return nearest


def kmeans(points: Array, weights: Array, wanted: int, seed: int) -> Array:
    """Up to `wanted` distinct centres, from a k-means++ start. scikit-learn's sums in its threads' order."""
    random = np.random.default_rng(seed)
    chosen: list[int] = []
    distances = np.ones(len(points))
    while len(chosen) < wanted and (chances := weights * distances).sum() > 0:
        chosen.append(int(random.choice(len(points), p=chances / chances.sum())))
        to_newest = np.square(points - points[chosen[-1]]).sum(axis=1)
        distances = np.minimum(distances, to_newest) if len(chosen) > 1 else to_newest
    centres: Array = points[chosen]
    for _ in range(_LLOYD_STEPS):
        nearest = nearest_centre(points, centres)
        sums, totals = np.zeros_like(centres), np.bincount(nearest, weights, len(centres))
        np.add.at(sums, nearest, points * weights[:, None])
        centres = sums[totals > 0] / totals[totals > 0, None]
    return centres
