"""Keeping groups of fewer than `min_cell` patients out of what a site releases."""

import secrets
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import expit

from fedsim.core.arrays import Array
from fedsim.core.seeding import derive_seed, uniform_by_key
from fedsim.core.storage import write_file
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


def patient_units(patients: Array) -> Array:
    """Each stay's resampling unit, which is the same for a patient at every site."""
    return (uniform_by_key(patients, "resampling unit") * UNITS).astype(np.int64)


def worth(log_odds: Array, patients: Array) -> float:
    """How many patients with an even chance would leave a group's number of events as much in doubt.

    It takes no outcome, so it can tell whether a group is large enough before any outcome is summed.
    """
    doubt = 4 * expit(log_odds) * expit(-log_odds)
    return float(np.bincount(np.unique(patients, return_inverse=True)[1], doubt).clip(max=1).sum())


class Secret:
    """A hospital's randomness that the coordinator cannot repeat, and that a restart does."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "secret"

    @cached_property
    def _text(self) -> str:
        if not self._path.exists():
            write_file(self._path, secrets.token_hex(16).encode())
        return self._path.read_text()

    def random(self, *purpose: int | str) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self._text, *purpose))

    def rounded(self, values: Array, *purpose: int | str) -> Array:
        """Up or down at random and without bias, since one patient's worth would give her risk."""
        return np.asarray(values + self.random(*purpose).random(len(values)), np.int64)
