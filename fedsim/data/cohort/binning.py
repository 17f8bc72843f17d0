"""From a stream of events to hourly steps. Memory follows the cohort, not the size of the files."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection
from pyarrow.parquet import ParquetFile

from fedsim.core.arrays import Array
from fedsim.core.schema import Feature
from fedsim.data.reading.cells import quoted
from fedsim.data.reading.tables import file_literal
from fedsim.data.source import Extract

_LARGEST = 1e11
_CATEGORY_SLOTS = 65_536  # a time and a category share one number, so that `max` finds the latest
_TICKS_PER_HOUR = 3_600_000
_EVENT = np.dtype([("cell", np.int32), ("value", np.float64)])
_EVENTS_AT_A_TIME = 1_000_000
_BLOCKS, _SMALLEST_BLOCK, _LARGEST_BLOCK = 256, 4_096, 262_144  # sizes in cells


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
    judged, dropped = scratch / "events.parquet", Counter[str]()
    _judge(database, extract, stays, steps, judged)
    for reason, feature, count in database.sql(f"""
        SELECT reason, feature, count(*) FROM read_parquet({file_literal(judged)}, hive_partitioning = false)
        WHERE reason NOT NULL GROUP BY ALL ORDER BY ALL""").fetchall():
        dropped[impossible(features[feature]) if reason == "impossible" else reason] += count
    cells, size = values.reshape(-1), min(_LARGEST_BLOCK, max(_SMALLEST_BLOCK, values.size // _BLOCKS))
    for start, path in _deal_to_blocks(judged, size).items():
        _fill(cells[start : start + size], start, np.fromfile(path, _EVENT), extract)
    return values, dict(dropped)


def impossible(feature: Feature) -> str:
    """The reason under which values outside a feature's range are counted."""
    return f"impossible {feature.name}"


def _judge(database: DuckDBPyConnection, extract: Extract, stays: pd.DataFrame, steps: int, to: Path) -> None:
    """Writes each event's `cell` and `value`, or its `reason` for being dropped."""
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
                CASE WHEN reason NOT NULL THEN NULL
                    WHEN categorical THEN round(moment * {_TICKS_PER_HOUR}) * {_CATEGORY_SLOTS} + value
                    ELSE least(greatest(value, floor), ceiling) END::DOUBLE AS value
            FROM judged)
        TO {quoted(to)} (FORMAT parquet)""")


def _deal_to_blocks(judged: Path, size: int) -> dict[int, Path]:
    """A file of events for each `size` cells, by its first cell. Only one block is ever in memory."""
    paths: dict[int, Path] = {}
    with ParquetFile(judged, pre_buffer=False) as file:
        for batch in file.iter_batches(_EVENTS_AT_A_TIME, columns=list(_EVENT.names or ())):
            events = np.rec.fromarrays([column.to_numpy() for column in batch.drop_null().columns], _EVENT)
            blocks = (events["cell"] // size).astype(np.uint16)
            counts = np.bincount(blocks)
            parts = np.split(events.take(blocks.argsort(kind="stable")), counts.cumsum())
            for block in np.flatnonzero(counts).tolist():
                with paths.setdefault(block * size, judged.with_name(f"block-{block}")).open("ab") as output:
                    output.write(parts[block].tobytes())
    return paths


def _fill(cells: Array, start: int, events: Array, extract: Extract) -> None:
    # Taken in order of value, so that no sum depends on the order of the rows.
    events = events.take(events["value"].argsort())
    places, values, scale = events["cell"] - start, events["value"], 10.0**extract.decimals
    counts = np.bincount(places)
    totals = np.bincount(places, np.trunc(values * scale + np.copysign(0.5, values))) / scale
    latest = np.full(len(counts), -np.inf)
    np.maximum.at(latest, places, values)
    filled, features = np.flatnonzero(counts), extract.schema.series
    kinds = np.array([(bool(each.categories), each.combine == "sum") for each in features])
    categorical, summed = kinds[(filled + start) % len(features)].T
    numbers = totals[filled] / np.where(summed, 1, counts[filled])
    cells[filled] = np.where(categorical, latest[filled] % _CATEGORY_SLOTS, numbers)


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
