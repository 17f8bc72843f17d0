"""The output folder's tables, from the pooled figures and the hospitals' own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fedsim.data.cohort import ALL
from fedsim.results import comparisons
from fedsim.results.csv_files import read_csv, write_csv
from fedsim.results.estimates import OVER_TIME, UNDEFINED, Estimates, over_seeds, overall
from fedsim.results.measures import CLINICAL, RANKING
from fedsim.results.pooled import VALIDATION, open_hospitals, open_pooled
from fedsim.results.run_folder import read_log
from fedsim.results.score_rows import PLACE, group_rows, reading, stacked
from fedsim.results.wording import origin_text
from fedsim.study.job_folder import MERGED_PERIODS
from fedsim.study.record import RunRecord

SCORES = [*RANKING, *OVER_TIME, "log_loss", *CLINICAL]
_COLUMNS = {
    "summary": [
        "arm",
        *SCORES,
        *(f"{score}_{part}" for score in SCORES for part in ("low", "high", "sd")),
        *(f"validation_{score}" for score in VALIDATION),
        *("chosen", "n", "events", "left_out", "seeds", "model", "scope", "arrival", "memory"),
    ],
    "metrics": ["arm", "seed", *PLACE, "metric", "value", "n", "events"],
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
    scenario = record.scenario
    jobs = {arm: {seed: open_pooled(folder, record, arm, seed) for seed in scenario.seeds} for arm in arms}
    validation = {
        arm: pd.DataFrame(job.validation() for job in jobs[arm].values()).mean(skipna=False) for arm in arms
    }
    chosen = comparisons.chosen_arms(scenario, {arm: validation[arm]["log_loss"] for arm in arms})
    hospitals = open_hospitals(folder, record, arms, comparisons.hospital_pairs(scenario, chosen))
    summary, metrics, groups, standing = [], [hospitals.metrics], [hospitals.groups], {}
    for arm in arms:
        estimates = over_seeds([job.estimates() for job in jobs[arm].values()])
        choice = validation[arm].add_prefix("validation_").to_dict() | {"chosen": arm in chosen}
        summary.append(_summary_row(folder, record, arm, estimates) | choice)
        metrics += [job.metrics().assign(arm=arm, seed=seed) for seed, job in jobs[arm].items()]
        groups.append(group_rows(arm, over_seeds([job.subgroups() for job in jobs[arm].values()])))
        if arm in chosen:
            standing[arm] = estimates
    contents = {
        "summary": pd.DataFrame(summary),
        "metrics": stacked(metrics),
        "groups": stacked(groups),
        "comparisons": comparisons.compare(scenario, standing, hospitals.comparisons),
    }
    tables = {
        name: contents[name].reindex(columns=columns).assign(origin=origin_text(record.provenance))
        for name, columns in _COLUMNS.items()
    }
    periods, sites = [ALL, *record.cohort.periods, MERGED_PERIODS], set(tables["metrics"]["site"])
    tables["groups"] = _in_order(tables["groups"], arm=arms)
    tables["metrics"] = _in_order(
        tables["metrics"].assign(clinical=tables["metrics"]["metric"].isin(CLINICAL)),
        arm=arms,
        seed=scenario.seeds,
        clinical=[False, True],
        trained_through=periods,
        site=[ALL, *sorted(sites)],
        period=periods,
    ).drop(columns="clinical")
    for name, table in tables.items():
        write_csv(folder / f"{name}.csv", table)
    return Results(**tables, folder=folder)


def read_tables(folder: Path) -> Results:
    tables = {}
    for name, columns in _COLUMNS.items():
        with reading(folder / f"{name}.csv", "Repeat the run's command, which rewrites its tables") as path:
            tables[name] = read_csv(path)[columns]
    return Results(**tables, folder=folder)


def _in_order(table: pd.DataFrame, **orders: Sequence[Any]) -> pd.DataFrame:
    def ranks(column: "pd.Series[Any]") -> "pd.Series[int]":
        return column.map({value: rank for rank, value in enumerate(dict.fromkeys(orders[str(column.name)]))})

    return table.sort_values(list(orders), key=ranks, kind="stable", ignore_index=True)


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
