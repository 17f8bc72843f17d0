"""What a site says about prototypes: sums and counts, each over at least `min_cell` patients."""

import numpy as np
import pandas as pd

from fedsim.core.arrays import Array, Arrays
from fedsim.models.layers.kmeans import kmeans, nearest_centre

_GROUPS_PER_PROTOTYPE = 2


def group_sums(positions: Array, patients: Array, prototypes: int, min_cell: int, seed: int) -> Arrays:
    """Groups similar patients once, for the server's k-means.

    Sending sums anew at each Lloyd step would expose a patient who changes cluster, as their difference.
    """
    points = pd.DataFrame(positions.astype(np.float64)).groupby(patients).mean().to_numpy()
    wanted = min(_GROUPS_PER_PROTOTYPE * prototypes, max(1, len(points) // (2 * min_cell)))
    centres = kmeans(points, np.ones(len(points)), wanted, seed)
    counts = np.bincount(nearest_centre(points, centres), minlength=len(centres))
    # The members of small groups join the others, which can only grow.
    centres = centres[counts >= min_cell]
    membership = np.eye(len(centres))[nearest_centre(points, centres)]
    return {"sums": membership.T @ points, "counts": membership.sum(axis=0).astype(np.int64)}


def member_counts(nearest: Array, patients: Array, prototypes: int, min_cell: int) -> Array:
    """Patients per prototype, with 0 in place of a count under `min_cell`."""
    pairs = set(zip(nearest.tolist(), patients.tolist(), strict=True))
    counts = np.bincount([prototype for prototype, _ in pairs], minlength=prototypes)
    return np.where(counts >= min_cell, counts, 0)
