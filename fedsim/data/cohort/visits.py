"""From single visits to sequences: each visit, after that patient's earlier visits."""

import numpy as np
import pandas as pd

from fedsim.core.arrays import Array
from fedsim.core.samples import Samples
from fedsim.core.schema import Feature, Schema

PREVIOUS_DIAGNOSIS = Feature(name="previous diagnosis", possible=(0, 1))


def with_previous_diagnosis(schema: Schema) -> Schema:
    return schema.model_copy(update={"series": (*schema.series, PREVIOUS_DIAGNOSIS)})


def visits_several_sites(stays: pd.DataFrame) -> bool:
    return bool((stays.groupby("patient")["site"].nunique() > 1).any())


def pooled_sequences(
    stays: pd.DataFrame,
    visits: Samples,
    period_ranks: Array,
    max_length: int,
    earlier_diagnoses: bool,
    members: Array,
) -> Samples:
    """With the earlier visits to any site. One that is not among `members` is known to its own site alone."""

    def among(rows: Array) -> Samples:
        as_one = stays.iloc[rows].assign(site="")
        return visit_sequences(as_one, visits.take(rows), period_ranks[rows], max_length, earlier_diagnoses)

    pooled = among(np.arange(len(stays)))
    affected = stays["patient"].isin(stays["patient"][~members]).to_numpy()
    for site in stays["site"][affected].unique():
        own = (stays["site"] == site).to_numpy()
        known = np.flatnonzero(affected & (own | members))
        for name, array in among(known).take(own[known]).arrays().items():
            pooled.arrays()[name][known[own[known]]] = array
    return pooled


def visit_sequences(
    stays: pd.DataFrame, visits: Samples, period_ranks: Array, max_length: int, earlier_diagnoses: bool
) -> Samples:
    """With the earlier visits to the same site. Of two visits at one time, neither is earlier.

    `stays` has `patient`, `site`, `time` and `label`.
    """
    timed = stays["time"].notna().all()
    clock = stays["time"].to_numpy(float) if timed else period_ranks
    record = stays.groupby(["patient", "site"], dropna=False).ngroup().to_numpy()
    order = np.lexsort((period_ranks, clock, record))
    record, clock, ranks = record[order], clock[order], period_ranks[order]
    # Where the periods run backwards the history starts again, so that no sample holds a later period.
    starts_history = (np.diff(record, prepend=-1) != 0) | (np.diff(ranks, prepend=0) < 0)
    history_start = _latest(starts_history)
    moment_start = _latest(starts_history | (np.diff(clock, prepend=0) != 0))

    values = visits.series[order, 0]
    if earlier_diagnoses:
        labels = stays["label"].to_numpy(np.float32, na_value=np.nan)[order]
        previous = np.where(moment_start > history_start, labels[moment_start - 1], np.float32("nan"))
        values = np.column_stack([values, previous])

    earlier = np.minimum(moment_start - history_start, max_length - 1)[:, None]
    steps = np.arange(max_length)
    rows = np.where(steps < earlier, moment_start[:, None] - earlier + steps, np.arange(len(order))[:, None])
    times = clock[rows] - clock[rows[:, :1]] if timed else np.minimum(steps, earlier)
    restore = np.argsort(order)
    series = values[rows[restore]]
    series[(steps > earlier)[restore]] = np.nan
    return Samples(series, visits.static, times[restore].astype(np.float32), earlier[restore, 0] + 1)


def _latest(marked: Array) -> Array:
    """For each position, the nearest marked one at or before it."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))
