"""From a stream of events to hourly steps. Memory follows the cohort, not the size of the files."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from fedsim.core.arrays import Array
from fedsim.core.schema import Feature
from fedsim.data.reading.cells import quoted
from fedsim.data.reading.tables import file_literal
from fedsim.data.source import Extract

_LARGEST = 1e11  # what the exact sums below can hold
_CATEGORY_SLOTS = 65_536  # a time and a category share one number, so that `max` finds the latest
_TICKS_PER_HOUR = 3_600_000
_CELLS_PER_BLOCK = 2_000_000
_DROPPED = -1  # the block of the events that fill no cell


def _limits(features: tuple[Feature, ...]) -> pd.DataFrame:
    rows = []
    for index, feature in enumerate(features):
        possible = feature.possible or (-_LARGEST, _LARGEST)
        bounds = np.clip(possible + (feature.valid or possible), -_LARGEST, _LARGEST)
        rows.append((index, *bounds.tolist(), bool(feature.categories)))
    return pd.DataFrame(rows, columns=["feature", "lowest", "highest", "floor", "ceiling", "categorical"])


def bin_events(
    database: DuckDBPyConnection, extract: Extract, stays: pd.DataFrame, scratch: Path
) -> tuple[Array, dict[str, int]]:
    """The values [stay, hour, feature], and the events dropped by reason. A visit is a single step."""
    features = extract.schema.series
    steps = extract.schema.max_length if extract.schema.step == "hour" else 1
    values = np.full((len(stays), steps, len(features)), np.nan, np.float32)
    if not features:
        return values, {}
    spool, dropped = scratch / "events", Counter[str]()
    _spool(database, extract, stays, steps, spool)
    for block in sorted(spool.glob("*")):
        events = f"read_parquet([{', '.join(map(file_literal, block.iterdir()))}], hive_partitioning = false)"
        if block.name != f"block={_DROPPED}":
            _fill(values.reshape(-1), database, events, extract)
            continue
        counts = f"SELECT reason, feature, count(*) FROM {events} GROUP BY ALL ORDER BY ALL"
        for reason, feature, count in database.sql(counts).fetchall():
            dropped[impossible(features[feature]) if reason == "impossible" else reason] += count
    return values, dict(dropped)


def impossible(feature: Feature) -> str:
    """The reason under which values outside a feature's range are counted."""
    return f"impossible {feature.name}"


def _spool(database: DuckDBPyConnection, extract: Extract, stays: pd.DataFrame, steps: int, to: Path) -> None:
    """Reads the events once, into a folder per block of cells, so that no query groups more than a block."""
    features, hours = extract.schema.series, extract.hours
    database.register("limits", _limits(features))
    database.register("cohort_rows", pd.DataFrame({"stay": stays["stay"], "position": np.arange(len(stays))}))
    window = f"""WHEN hour IS NULL THEN 'no time'
        WHEN hour NOT BETWEEN 0 AND {hours} THEN 'outside the first {hours} hours'"""
    step = f"greatest(least(floor(moment), {steps - 1}), 0)::INTEGER"
    # DuckDB takes a CSV file for a few rows, and would hold the events in memory to join the stays to them.
    database.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
    database.execute(f"""
        COPY (
            WITH judged AS (
                SELECT *, coalesce(hour, 0) AS moment, coalesce(problem, CASE
                    WHEN position IS NULL THEN 'not in a stay of the cohort'
                    {window if hours else ""}
                    WHEN value IS NULL THEN 'no usable value'
                    WHEN value NOT BETWEEN lowest AND highest THEN 'impossible' END) AS reason
                FROM ({extract.events}) JOIN limits USING (feature) LEFT JOIN cohort_rows USING (stay))
            SELECT reason, feature::SMALLINT AS feature,
                CASE WHEN reason IS NULL THEN (position * {steps} + {step}) * {len(features)} + feature
                    END::INTEGER AS cell,
                CASE WHEN reason IS NULL THEN least(greatest(value, floor), ceiling) END AS value,
                CASE WHEN reason IS NULL AND categorical
                    THEN round(moment * {_TICKS_PER_HOUR}) * {_CATEGORY_SLOTS} + value END AS timed_category,
                coalesce(cell // {_CELLS_PER_BLOCK}, {_DROPPED}) AS block
            FROM judged)
        TO {quoted(to)} (FORMAT parquet, PARTITION_BY block)""")


def _fill(cells: Array, database: DuckDBPyConnection, events: str, extract: Extract) -> None:
    # Sums are decimal, and ties go to the larger value, so that no result depends on the order of the rows.
    found = database.sql(f"""
        SELECT cell, count(*) AS events,
            sum(value::DECIMAL({12 + extract.decimals}, {extract.decimals}))::DOUBLE AS total,
            coalesce(fmod(max(timed_category), {_CATEGORY_SLOTS}), -1) AS category
        FROM {events} GROUP BY cell""").fetchnumpy()
    cell, count, total, category = map(np.asarray, found.values())
    features = extract.schema.series
    summed = np.array([feature.combine == "sum" for feature in features])[cell % len(features)]
    cells[cell] = np.where(category >= 0, category, total / np.where(summed, 1, count))


def static_values(stays: pd.DataFrame, features: tuple[Feature, ...]) -> tuple[Array, dict[str, int]]:
    """The values [stay, feature], and those dropped by reason."""
    limits = _limits(features)
    values = stays[[f"static_{index}" for index in range(len(features))]].to_numpy(
        np.float64, na_value=np.nan
    )
    outside = (values < limits["lowest"].to_numpy(float)) | (values > limits["highest"].to_numpy(float))
    clipped = values.clip(limits["floor"].to_numpy(float), limits["ceiling"].to_numpy(float))
    counts = zip(features, outside.sum(axis=0).tolist(), strict=True)
    dropped = {impossible(feature): count for feature, count in counts if count}
    return np.where(outside | np.isnan(values), np.nan, clipped).astype(np.float32), dropped
