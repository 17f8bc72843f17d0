"""A prepared cohort, and its form on disk."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedsim.core.samples import Samples
from fedsim.core.schema import Schema
from fedsim.core.settings import Settings
from fedsim.core.storage import read_json, write_json
from fedsim.data.reading.cells import Spelling
from fedsim.data.source import Origin

FORMAT_VERSION = 1
ALL = "all"  # the pooled site, and the pooled or only period
STAY_COLUMNS = ["stay", "patient", "site", "period", "label", "split"]
_POOLED, _SPELLING_FILE = "pooled", "spelling.json"


class Provenance(Settings):
    data: Origin
    sites: Origin
    periods: Origin | None  # None for a single period
    notes: dict[str, str]


class Description(Settings):
    """Everything about a cohort but its patients."""

    features: Schema
    sites: tuple[str, ...]
    periods: tuple[str, ...]
    provenance: Provenance
    funnel: tuple[tuple[str, int], ...]  # each step, with the stays left after it
    dropped: dict[str, int]  # measurements, by reason
    fingerprint: str


@dataclass(frozen=True)
class Cohort:
    description: Description
    stays: pd.DataFrame  # STAY_COLUMNS, a row per sample; `split` is train, validation or test
    samples: Samples
    pooled: "Cohort | None" = None  # the same stays with longer histories, if a patient visits several sites
    spelling: Spelling | None = None  # as stated, or else as the files showed it; a shard has none

    def save(self, folder: Path) -> None:
        self.stays.to_parquet(folder / "stays.parquet", index=False)
        for name, array in self.samples.arrays().items():
            np.save(folder / f"{name}.npy", array, allow_pickle=False)
        write_json(
            folder / "cohort.json", {"format_version": FORMAT_VERSION, **self.description.model_dump()}
        )
        if self.spelling is not None:
            write_json(folder / _SPELLING_FILE, self.spelling.model_dump())
        if self.pooled is not None:
            (folder / _POOLED).mkdir()
            self.pooled.save(folder / _POOLED)


def pooled_folder(folder: Path) -> Path:
    """The cohort as someone sees it who holds every site's records."""
    return folder / _POOLED if (folder / _POOLED).is_dir() else folder


def spelling_of(folder: Path) -> Spelling:
    """What a model remembers of its training files."""
    return Spelling.model_validate_json((folder / _SPELLING_FILE).read_bytes())


def open_cohort(folder: Path) -> Cohort:
    """Maps the arrays, so that all jobs on a machine share one copy."""
    stored = read_json(folder / "cohort.json", FORMAT_VERSION)
    del stored["format_version"]
    arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in Samples.__dataclass_fields__}
    return Cohort(
        Description.model_validate(stored), pd.read_parquet(folder / "stays.parquet"), Samples(**arrays)
    )


def fingerprint(stays: pd.DataFrame, *samples: Samples) -> str:
    """Follows the prepared content, so it is the same for a moved, recompressed or respelled copy."""
    digest = hashlib.sha256(stays.to_csv(index=False, lineterminator="\n").encode())
    for array in (array for each in samples for array in each.arrays().values()):
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
