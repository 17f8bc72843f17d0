"""Runs a reader, and turns its stays and events into arrays."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Self

import duckdb
import numpy as np
import pandas as pd

from fedsim.core.arrays import Array
from fedsim.core.errors import FedsimError
from fedsim.core.samples import Samples
from fedsim.core.signals import interrupting_on_signals, unwinding_on_signals
from fedsim.data.cohort.binning import bin_events, static_values
from fedsim.data.reading.faults import explaining_errors
from fedsim.data.reading.session import shown_spelling
from fedsim.data.source import Extract, Source

MAX_VALUES = 2_000_000_000  # 8 GB
Funnel = tuple[tuple[str, int], ...]

# Past the memory limit DuckDB spills to disk. It must never download an extension.
_DATABASE: dict[str, str | bool | int | float | list[str]] = {
    "memory_limit": "2GB",
    "autoinstall_known_extensions": False,
    "preserve_insertion_order": False,
}


@dataclass(frozen=True)
class Selection:
    """The stays that are left so far, with their samples and the steps that led here."""

    stays: pd.DataFrame
    samples: Samples
    funnel: Funnel

    def keep(self, kept: Array, others: str) -> Self:
        rows = slice(None) if kept.all() else kept  # a slice copies nothing
        stays = self.stays.iloc[rows].reset_index(drop=True)
        funnel = _not_empty((*self.funnel, (others, len(stays))))
        return replace(self, stays=stays, samples=self.samples.take(rows), funnel=funnel)


@contextmanager
def reading_database() -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """A database, and its scratch folder."""
    try:
        with (
            unwinding_on_signals(),
            tempfile.TemporaryDirectory(prefix="fedsim-") as spill,
            duckdb.connect(config={**_DATABASE, "temp_directory": spill}) as database,
            interrupting_on_signals(database.interrupt),
            explaining_errors(spill),
        ):
            database.execute("SET enable_progress_bar = false")
            # Both would otherwise follow the machine's settings.
            database.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
            yield database, Path(spill)
    except (duckdb.OutOfMemoryException, MemoryError):
        raise FedsimError(
            f"Preparing the data ran out of memory, or of room in {tempfile.gettempdir()}. "
            "Use fewer stays, steps or features, or set TMPDIR to a folder with more room."
        ) from None


def extract_stays(source: Source, labelled: bool) -> tuple[Extract, Selection, dict[str, int]]:
    """The reader's result, its stays, and the values dropped by reason. A visit is still a single step."""
    with reading_database() as (database, scratch):
        extract = source.read(database, labelled)
        schema = extract.schema
        if source.earlier_diagnoses and schema.step != "visit":
            raise FedsimError("data.earlier_diagnoses needs a task on visits, not on hours. Remove it.")
        everyone = database.sql("FROM stays ORDER BY length(ltrim(stay, '0')), ltrim(stay, '0')").df()
        funnel = [("in the files", len(everyone))]
        for reason in extract.exclusions:
            funnel.append((reason, funnel[-1][1] - int((everyone["excluded"] == reason).sum())))
        _not_empty(tuple(funnel))
        stays = everyone[everyone["excluded"].isna()].reset_index(drop=True)
        if len(stays) * schema.max_length * len(schema.series) > MAX_VALUES:
            raise FedsimError(
                f"{len(stays):,} stays of {schema.max_length} steps and {len(schema.series)} features are "
                f"over the limit of {MAX_VALUES:,} values. Use fewer {schema.step}s or features."
            )
        series, dropped_events = bin_events(database, extract, stays, scratch)
        extract = replace(extract, shown_spelling=shown_spelling())
    static, dropped_static = static_values(stays, schema.static)
    steps = series.shape[1]
    times = np.tile(np.arange(steps, dtype=np.float32), (len(stays), 1))
    samples = Samples(series, static, times, np.full(len(stays), steps, np.int64))
    selection = Selection(stays, samples, tuple(funnel))
    if extract.drop_empty_stays:
        window = f"the first {extract.hours} hours" if extract.hours else "the visit"
        measured = np.asarray(~np.isnan(series).all(axis=(1, 2)))
        selection = selection.keep(measured, f"no measurement in {window}")
    if labelled and extract.min_visits > 1:
        visits = selection.stays.groupby("patient")["stay"].transform("size").to_numpy()
        too_few = f"a patient with fewer than {extract.min_visits} visits"
        selection = selection.keep(visits >= extract.min_visits, too_few)
    return extract, selection, Counter(extract.dropped) + Counter(dropped_events) + Counter(dropped_static)


def _not_empty(funnel: Funnel) -> Funnel:
    if funnel[-1][1] == 0:
        losses = [(before - left, step) for (_, before), (step, left) in pairwise(funnel) if left < before]
        steps = "".join(f"; {lost:,} {step}" for lost, step in losses)
        raise FedsimError(
            f"No stay is left ({funnel[0][1]:,} in the files{steps}). "
            "Check the data settings, and that the tables belong together."
        )
    return funnel
