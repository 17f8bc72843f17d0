"""The output folder's tables, from the jobs' score histograms."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedsim.core.errors import FedsimError
from fedsim.data.cohort import ALL
from fedsim.results import comparisons
from fedsim.results.bootstrap import UNDEFINED
from fedsim.results.csv_files import read_csv, write_csv
from fedsim.results.estimates import OVER_TIME, Estimates, over_seeds, overall, seed_estimates
from fedsim.results.measures import CLINICAL, RANKING, Measures
from fedsim.results.run_folder import read_log
from fedsim.results.wording import origin_text
from fedsim.study.job_folder import MERGED_PERIODS, JobFolder
from fedsim.study.record import RunRecord

SCORES = [*RANKING, *OVER_TIME, "log_loss", *CLINICAL]
_PLACE = ["trained_through", "site", "period"]
_VALIDATION = {"validation_auroc": "auroc", "validation_log_loss": "log_loss"}
_COLUMNS = {
    "summary": [
        "arm",
        *SCORES,
        *(f"{score}_{part}" for score in SCORES for part in ("low", "high", "sd")),
        *_VALIDATION,
        *("chosen", "n", "events", "left_out", "seeds", "model", "scope", "arrival", "memory"),
    ],
    "metrics": ["arm", "seed", *_PLACE, "metric", "value", "n", "events"],
    "groups": ["arm", "by", "group", "metric", "value", "low", "high", "sd", "n", "events"],
    "comparisons": comparisons.COLUMNS,
}


@dataclass(frozen=True)
class Results:
    summary: pd.DataFrame
    metrics: pd.DataFrame
    groups: pd.DataFrame
    comparisons: pd.DataFrame
    folder: Path


def write_tables(folder: Path, record: RunRecord, arms: Sequence[str]) -> Results:
    """`arms` are those whose every seed has finished."""
    scenario, periods = record.scenario, record.cohort.periods
    jobs = {arm: {seed: JobFolder.of(folder, arm, seed) for seed in scenario.seeds} for arm in arms}
    validation = {arm: _validation_scores(list(jobs[arm].values())) for arm in arms}
    chosen = comparisons.chosen_arms(scenario, {arm: validation[arm]["validation_log_loss"] for arm in arms})
    summary, metrics, groups, standing = [], [], [], {}
    for arm in arms:
        seeds = []
        for seed, job in jobs[arm].items():
            scores = read_histograms(job.scores)
            metrics += [rows.assign(arm=arm, seed=seed) for rows in _metric_rows(scores, periods)]
            seeds.append(seed_estimates(scores, periods, scenario.arms[arm].arrival == "incremental"))
        estimates = over_seeds(seeds)
        summary.append(
            _summary_row(folder, record, arm, estimates) | validation[arm] | {"chosen": arm in chosen}
        )
        groups += [
            {"arm": arm, "by": by, "group": group, "metric": metric, **estimate.columns()}
            for (by, group, metric), estimate in estimates.items()
            if (by, group) != ("site", ALL)
        ]
        if arm in chosen:
            standing[arm] = {key: estimates[key] for key in estimates if key[2] in comparisons.COMPARED}
    contents = {
        "summary": pd.DataFrame(summary),
        "metrics": pd.concat(metrics or [pd.DataFrame()], ignore_index=True),
        "groups": pd.DataFrame(groups),
        "comparisons": comparisons.compare(scenario, standing),
    }
    tables = {
        name: contents[name].reindex(columns=columns).assign(origin=origin_text(record.provenance))
        for name, columns in _COLUMNS.items()
    }
    for name, table in tables.items():
        write_csv(folder / f"{name}.csv", table)
    return Results(**tables, folder=folder)


def read_tables(folder: Path) -> Results:
    tables = {}
    for name, columns in _COLUMNS.items():
        with _reading(folder / f"{name}.csv", "Repeat the run's command, which rewrites its tables") as path:
            tables[name] = read_csv(path)[columns]
    return Results(**tables, folder=folder)


def read_histograms(path: Path) -> pd.DataFrame:
    with _reading(path, "Delete its seed's folder and repeat the run's command"):
        return pd.read_parquet(path)


@contextmanager
def _reading(path: Path, fix: str) -> Iterator[Path]:
    try:
        yield path
    except (FileNotFoundError, ValueError, KeyError):
        raise FedsimError(f"{path} is missing or damaged. {fix}.") from None


def _validation_scores(jobs: Sequence[JobFolder]) -> dict[str, float]:
    seeds = [read_histograms(job.validation).assign(unit=0, alert=False) for job in jobs]
    if any(cells.empty for cells in seeds):
        return dict.fromkeys(_VALIDATION, np.nan)
    measures = Measures(pd.concat(seeds), np.repeat(range(len(seeds)), [len(cells) for cells in seeds]))
    return {column: float(measures.score(score).mean()) for column, score in _VALIDATION.items()}


def _metric_rows(scores: pd.DataFrame, periods: Sequence[str]) -> list[pd.DataFrame]:
    """Ranking and log loss in every cell, then the clinical measures of the final model over all periods."""
    if scores.empty:
        return []
    period_order = list(dict.fromkeys([ALL, *periods, MERGED_PERIODS]))
    orders = [period_order, [ALL, *sorted(scores["site"].unique())], period_order]
    types = {column: pd.CategoricalDtype(order) for column, order in zip(_PLACE, orders, strict=True)}
    views = [scores.assign(site=ALL, period=ALL), scores.assign(period=ALL)]
    if list(periods) != [ALL]:  # where there is one period, it is the pooled one
        views += [scores.assign(site=ALL), scores]
    cells = pd.concat(views, ignore_index=True).astype(types)
    final = cells[(cells["trained_through"] == periods[-1]) & (cells["period"] == ALL)]
    return [
        _long_form(part, names)
        for part, names in [(cells, [*RANKING, "log_loss"]), (final, list(CLINICAL))]
        if len(part)
    ]


def _long_form(cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    grouped = cells.groupby(_PLACE, observed=True)
    measures = Measures(cells, grouped.ngroup().to_numpy())
    places = (
        grouped.size().index.to_frame(index=False).astype("str").assign(n=measures.n, events=measures.events)
    )
    values = np.column_stack([measures.score(name) for name in names])
    return places.loc[places.index.repeat(len(names))].assign(
        metric=names * len(places), value=values.ravel()
    )


def _summary_row(folder: Path, record: RunRecord, name: str, estimates: Estimates) -> dict[str, Any]:
    arm, seeds = record.scenario.arms[name], record.scenario.seeds
    row: dict[str, Any] = {"arm": name}
    for score in SCORES:
        columns = estimates.get(overall(score), UNDEFINED).columns()
        row |= {score: columns["value"]} | {
            f"{score}_{part}": columns[part] for part in ("low", "high", "sd")
        }
    n, events = estimates[overall("auroc")].stays[0]
    return row | {
        "n": n,
        "events": events,
        "left_out": sum(read_log(folder, name, seeds[0])["test_patients_left_out"].values()),
        "seeds": len(seeds),
        "model": arm.model.name,
        "scope": arm.scope,
        "arrival": arm.arrival,
        "memory": arm.memory.name if arm.memory else "",
    }
