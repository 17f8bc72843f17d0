"""One site's part of a cohort, as a folder that holds nothing of any other site."""

from pathlib import Path
from typing import Any

import numpy as np

from fedsim.core.arrays import Array
from fedsim.core.settings import Settings
from fedsim.core.storage import new_folder
from fedsim.data.cache import prepared
from fedsim.data.cohort import Cohort, fingerprint, open_cohort
from fedsim.data.source import Source
from fedsim.deployment.files import require_unused, store
from fedsim.study.job_folder import folder_name

SHARD_FILE = "shard.json"


class ShardCard(Settings):
    site: str
    data: dict[str, Any]  # the settings that it was prepared with


def as_one_site(cohort: Cohort, rows: Array, site: str) -> Cohort:
    stays, samples = (
        cohort.stays.iloc[rows].reset_index(drop=True).assign(site=site),
        cohort.samples.take(rows),
    )
    changes = {"sites": (site,), "funnel": (("at this site", len(stays)),), "dropped": {}}
    description = cohort.description.model_copy(update=changes | {"fingerprint": fingerprint(stays, samples)})
    return Cohort(description, stays, samples)


def split_data(source: Source, out: Path) -> dict[str, tuple[Path, int]]:
    """Returns each site's folder and number of stays."""
    require_unused(out)
    cohort, written = open_cohort(prepared(source)), {}
    for site in cohort.description.sites:
        rows = np.flatnonzero(cohort.stays["site"] == site)
        written[site] = out / folder_name(site), len(rows)
        with new_folder(out / folder_name(site)) as folder:
            as_one_site(cohort, rows, site).save(folder)
            store(folder / SHARD_FILE, ShardCard(site=site, data=source.portable()))
    return written
