"""Keeping groups of fewer than `min_cell` patients out of what a site releases."""

from collections import Counter

import numpy as np

from fedsim.core.arrays import Array
from fedsim.core.seeding import uniform_by_key
from fedsim.metrics import UNITS
from fedsim.protocol.messages import MERGED


def merge_small(codes: Array, patients: Array, min_cell: int) -> Array:
    """`codes` with MERGED for the rare ones.

    If that leaves MERGED rare too, the next rarest joins it: subtracting the others would expose it.
    """
    sizes = Counter(code for code, _ in set(zip(codes.tolist(), patients.tolist(), strict=True)))
    kept = sorted((size, code) for code, size in sizes.items() if size >= min_cell)
    merged = ~np.isin(codes, [code for _, code in kept])
    if kept and 0 < len(set(patients[merged])) < min_cell:
        merged |= codes == kept[0][1]
    return np.where(merged, MERGED, codes)


def merge_small_nested(labels: Array, patients: Array, min_cell: int) -> Array:
    """Merges each column of [stay, label] within the earlier ones, so that no combination is rare.

    Histograms by period and by sex could otherwise be crossed, since a risk all but names its stay.
    """
    labels = labels.copy()
    for column in range(labels.shape[1]):
        _, parents = np.unique(labels[:, :column], axis=0, return_inverse=True)
        for parent in np.unique(parents):
            inside = parents == parent
            labels[inside, column] = merge_small(labels[inside, column], patients[inside], min_cell)
    return labels


def patient_units(patients: Array) -> Array:
    """Each stay's resampling unit, which is the same for a patient at every site."""
    return (uniform_by_key(patients, "resampling unit") * UNITS).astype(np.int64)


def grouped_units(patients: Array, min_cell: int, secret: str) -> Array:
    """Units of `min_cell` patients or more, dealt by a secret so that nobody can look up a patient's."""
    people, person = np.unique(patients, return_inverse=True)
    places = uniform_by_key(people, "order", secret).argsort().argsort()
    groups = places % max(1, len(people) // min_cell)
    return patient_units(np.char.add(secret, groups.astype(str)))[person]
