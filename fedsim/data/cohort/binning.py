"""From a stream of events to hourly steps. Memory follows the cohort, not the size of the files."""

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from fedsim.core.arrays import Array
from fedsim.core.schema import Feature
from fedsim.data.source import Extract

_LARGEST = 1e11  # what the exact sums below can hold
_CATEGORY_SLOTS = 65_536  # a time and a category share one number, so that `max` finds the latest


def _limits(features: tuple[Feature, ...]) -> pd.DataFrame:
    rows = []
    for index, feature in enumerate(features):
        possible = feature.possible or (-_LARGEST, _LARGEST)
        bounds = np.clip(possible + (feature.valid or possible), -_LARGEST, _LARGEST)
        rows.append((index, *bounds.tolist(), bool(feature.categories)))
    return pd.DataFrame(rows, columns=["feature", "lowest", "highest", "floor", "ceiling", "categorical"])


def bin_events(
    database: DuckDBPyConnection, extract: Extract, stays: pd.DataFrame
) -> tuple[Array, dict[str, int]]:
    """The values [stay, hour, feature], and the events dropped by reason. A visit is a single step."""
    features, hours = extract.schema.series, extract.hours
    steps = extract.schema.max_length if extract.schema.step == "hour" else 1
    database.register("limits", _limits(features))
    positions = pd.DataFrame({"stay": stays["stay"], "position": np.arange(len(stays))})
    database.register("cohort_rows", positions)
    window = f"""WHEN hour IS NULL THEN 'no time'
        WHEN hour NOT BETWEEN 0 AND {hours} THEN 'outside the first {hours} hours'"""
    exact = f"DECIMAL({12 + extract.decimals}, {extract.decimals})"
    # DuckDB takes a CSV file for a few rows, and would hold the events in memory to join the stays to them.
    database.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
    # Sums are decimal, and ties go to the larger value, so that no result depends on the order of the rows.
    database.execute(f"""
        CREATE TABLE bins AS
        WITH judged AS (
            SELECT *, coalesce(hour, 0) AS moment, coalesce(problem, CASE
                WHEN position IS NULL THEN 'not in a stay of the cohort'
                {window if hours else ""}
                WHEN value IS NULL THEN 'no usable value'
                WHEN value NOT BETWEEN lowest AND highest THEN 'impossible' END) AS reason
            FROM ({extract.events}) JOIN limits USING (feature) LEFT JOIN cohort_rows USING (stay))
        SELECT reason, feature,
            CASE WHEN reason IS NULL THEN position END AS stay_row,
            CASE WHEN reason IS NULL THEN greatest(least(floor(moment), {steps - 1}), 0)::INTEGER END AS step,
            count(*) AS events,
            sum(CASE WHEN reason IS NULL THEN least(greatest(value, floor), ceiling)::{exact} END) AS total,
            max(CASE WHEN reason IS NULL AND categorical
                THEN round(moment * 3600) * {_CATEGORY_SLOTS} + value END) AS latest
        FROM judged GROUP BY ALL""")
    bins = database.sql(f"""
        SELECT stay_row, step, feature, events, total::DOUBLE AS total,
            coalesce(fmod(latest, {_CATEGORY_SLOTS}), -1) AS category
        FROM bins WHERE reason IS NULL""").fetchnumpy()
    cells = {name: np.asarray(column) for name, column in bins.items()}
    summed = np.array([feature.combine == "sum" for feature in features])[cells["feature"]]
    values = np.full((len(stays), steps, len(features)), np.nan, np.float32)
    values[cells["stay_row"], cells["step"], cells["feature"]] = np.where(
        cells["category"] >= 0, cells["category"], cells["total"] / np.where(summed, 1, cells["events"])
    )
    dropped: dict[str, int] = {}
    for reason, feature, events in database.sql(
        "SELECT reason, feature, events FROM bins WHERE reason IS NOT NULL ORDER BY ALL"
    ).fetchall():
        name = f"impossible {features[feature].name}" if reason == "impossible" else reason
        dropped[name] = dropped.get(name, 0) + events
    return values, dropped


def static_values(stays: pd.DataFrame, features: tuple[Feature, ...]) -> tuple[Array, dict[str, int]]:
    """The values [stay, feature], and those dropped by reason."""
    limits = _limits(features)
    values = stays[[f"static_{index}" for index in range(len(features))]].to_numpy(
        np.float64, na_value=np.nan
    )
    impossible = (values < limits["lowest"].to_numpy(float)) | (values > limits["highest"].to_numpy(float))
    clipped = values.clip(limits["floor"].to_numpy(float), limits["ceiling"].to_numpy(float))
    counts = zip(features, impossible.sum(axis=0).tolist(), strict=True)
    dropped = {f"impossible {feature.name}": count for feature, count in counts if count}
    return np.where(impossible | np.isnan(values), np.nan, clipped).astype(np.float32), dropped
