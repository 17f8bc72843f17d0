"""Starting and merging prototypes. All sites start a round from the same ones, so their indices agree."""

from collections.abc import Sequence

import numpy as np

from fedsim.core.arrays import Array, Arrays
from fedsim.models.layers.kmeans import kmeans
from fedsim.models.layers.prototypes import Prototypes
from fedsim.server.strategies.base import Update, weighted_mean

PROTOTYPE_ARRAYS = tuple(f"prototypes.{name}" for name in Prototypes.ROWS)
PATIENTS_PER_PROTOTYPE = 20
WITHHELD_WEIGHT = 0.5  # below any count that a site reports


def first_prototypes(groups: Sequence[Arrays], capacity: int, seed: int) -> Array:
    """Lloyd steps on the sites' sums and counts, for as many prototypes as the data can fill."""
    sums, counts = (np.concatenate([site[name] for site in groups]) for name in ("sums", "counts"))
    wanted = min(capacity, max(1, int(counts.sum()) // PATIENTS_PER_PROTOTYPE))
    return kmeans(sums / counts[:, None], counts, wanted, seed)


def merge_prototypes(updates: Sequence[Update]) -> Arrays:
    """Prototype k, averaged by the patients that each site assigned to it."""
    members = [
        np.maximum(update.members, WITHHELD_WEIGHT)[:, None]
        for update in updates
        if update.members is not None
    ]
    if not members:
        return {}
    return {
        name: weighted_mean([update.weights[name] for update in updates], members)
        for name in PROTOTYPE_ARRAYS
    }
