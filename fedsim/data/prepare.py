"""The pipeline that every source shares: funnel, ranges, steps, sites, periods and splits."""

import tempfile
from collections import Counter

import duckdb
import numpy as np

from fedsim.data.binning import bin_events, static_values
from fedsim.data.cohort import STAY_COLUMNS, Cohort, Description, fingerprint
from fedsim.data.partition import partition
from fedsim.data.source import Source
from fedsim.data.tables import explaining_errors
from fedsim.errors import FedsimError
from fedsim.models.samples import Samples

# Past the memory limit DuckDB spills to disk. It must never download an extension.
_DATABASE = {
    "memory_limit": "2GB",
    "autoinstall_known_extensions": "false",
    "preserve_insertion_order": "false",
}


def prepare(source: Source) -> Cohort:
    with (
        tempfile.TemporaryDirectory(prefix="fedsim-") as spill,
        duckdb.connect(config={**_DATABASE, "temp_directory": spill}) as database,
        explaining_errors(),
    ):
        database.execute("SET enable_progress_bar = false")
        extract = source.read(database)
        everyone = database.sql("SELECT * FROM stays ORDER BY length(stay), stay").df()
        funnel = [("in the files", len(everyone))]
        for reason in extract.exclusions:
            funnel.append((reason, funnel[-1][1] - int((everyone["excluded"] == reason).sum())))
        stays = everyone[everyone["excluded"].isna()].reset_index(drop=True)
        _require_stays(source, funnel)
        series, dropped_events = bin_events(database, extract, stays)
    schema = extract.schema
    if extract.drop_empty_stays:
        measured = ~np.isnan(series).all(axis=(1, 2))
        stays, series = stays[measured].reset_index(drop=True), series[measured]
        funnel.append((f"no measurement in the first {schema.max_length} hours", len(stays)))
        _require_stays(source, funnel)
    static, dropped_static = static_values(stays, schema.static)
    times = np.tile(np.arange(schema.max_length, dtype=np.float32), (len(stays), 1))
    samples = Samples(series, static, times, np.full(len(stays), schema.max_length, np.int64))
    stays, periods, provenance = partition(stays, extract, source)
    stays = stays[STAY_COLUMNS].astype(dict.fromkeys(STAY_COLUMNS, "str") | {"label": "int8"})
    description = Description(
        features=schema,
        sites=tuple(sorted(set(stays["site"]))),
        periods=periods,
        provenance=provenance,
        funnel=tuple(funnel),
        dropped=Counter(extract.dropped) + Counter(dropped_events) + Counter(dropped_static),
        fingerprint=fingerprint(stays, samples),
    )
    return Cohort(description, stays, samples)


def _require_stays(source: Source, funnel: list[tuple[str, int]]) -> None:
    if funnel[-1][1] == 0:
        steps = "; ".join(f"{step}: {left:,}" for step, left in funnel)
        raise FedsimError(f"{source.path}: no stay is left ({steps}). Check that the tables belong together.")
