"""The output folder's tables, from the pooled figures and the hospitals' own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fedsim.data.cohort import ALL
from fedsim.results.choices import chosen_arms, compared_pairs, standings
from fedsim.results.comparisons import COLUMNS, SIZE_COLUMNS, ArmScores, compare
from fedsim.results.csv_files import read_csv, write_csv
from fedsim.results.estimates import HELD_OUT, OVER_TIME, UNDEFINED, WITHIN, over_seeds, overall
from fedsim.results.measures import CLINICAL, RANKING
from fedsim.results.pooled import VALIDATION, open_hospitals, open_pooled
from fedsim.results.run_folder import read_log
from fedsim.results.score_rows import PLACE, group_rows, reading, stacked
from fedsim.results.wording import origin_text
from fedsim.study.job_folder import MERGED_PERIODS
from fedsim.study.record import RunRecord

SCORES = [*RANKING, *OVER_TIME, "log_loss", *CLINICAL, WITHIN, HELD_OUT]
_VALIDATION = [f"validation_{score}" for score in VALIDATION]
_COLUMNS = {
    "summary": [
        "arm",
        *SCORES,
        *(f"{score}_{part}" for score in SCORES for part in ("low", "high", "sd")),
        *_VALIDATION,
        *(
            "chosen",
            "n",
            "events",
            "left_out",
            "without_model",
            "seeds",
            "model",
            "scope",
            "arrival",
            "memory",
        ),
    ],
    "metrics": ["arm", "seed", *PLACE, "metric", "value", "n", "events"],
    "groups": ["arm", "by", "group", "metric", "value", "low", "high", "sd", "n", "events"],
    "comparisons": COLUMNS,
    "sizes": SIZE_COLUMNS,
}


@dataclass(frozen=True)
class Results:
    summary: pd.DataFrame
    metrics: pd.DataFrame
    groups: pd.DataFrame
    comparisons: pd.DataFrame
    sizes: pd.DataFrame
    folder: Path

    @property
    def chosen(self) -> pd.DataFrame:
        """The summary's rows of the arms that stand in verdicts."""
        return self.summary[self.summary["chosen"].astype(bool)]


def write_tables(folder: Path, record: RunRecord, arms: Sequence[str]) -> Results:
    """`arms` are those whose every seed has finished."""
    results = work_out_tables(folder, record, arms)
    for name in _COLUMNS:
        write_csv(folder / f"{name}.csv", getattr(results, name))
    return results


def read_tables(folder: Path, record: RunRecord) -> Results:
    if record.format_version == 1:  # its files stay as they are, and its scores hold all that they lack
        return work_out_tables(
            folder, record, [arm for arm in record.scenario.arms if arm not in record.failed_arms]
        )
    tables = {}
    for name, columns in _COLUMNS.items():
        with reading(folder / f"{name}.csv", "Repeat the run's command, which rewrites its tables") as path:
            tables[name] = read_csv(path)[columns]
    return Results(**tables, folder=folder)


def work_out_tables(folder: Path, record: RunRecord, arms: Sequence[str]) -> Results:
    scenario = record.scenario
    scores = {
        arm: ArmScores([open_pooled(folder, record, arm, seed) for seed in scenario.seeds]) for arm in arms
    }
    summary = pd.DataFrame(
        [_summary_row(folder, record, arm, scores[arm]) for arm in arms], columns=_COLUMNS["summary"]
    )
    losses = dict(zip(arms, summary["validation_log_loss"], strict=True))
    summary["chosen"] = summary["arm"].isin(chosen_arms(scenario, losses))
    pairs = compared_pairs(scenario, standings(summary[summary["chosen"]]))
    hospitals = open_hospitals(
        folder, record, arms, [(pair.arm, pair.reference) for pair in pairs if pair.by_hospital]
    )
    metrics, groups = [hospitals.metrics], [hospitals.groups]
    for arm in arms:
        jobs = scores[arm].jobs
        metrics += [
            job.metrics().assign(arm=arm, seed=seed) for seed, job in zip(scenario.seeds, jobs, strict=True)
        ]
        groups.append(group_rows(arm, over_seeds([job.subgroups() for job in jobs])))
    comparisons, sizes = compare(record, pairs, scores, hospitals.comparisons)
    contents = {
        "summary": summary,
        "metrics": stacked(metrics),
        "groups": stacked(groups),
        "comparisons": comparisons,
        "sizes": sizes,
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
    return Results(**tables, folder=folder)


def _in_order(table: pd.DataFrame, **orders: Sequence[Any]) -> pd.DataFrame:
    def ranks(column: "pd.Series[Any]") -> "pd.Series[int]":
        return column.map({value: rank for rank, value in enumerate(dict.fromkeys(orders[str(column.name)]))})

    return table.sort_values(list(orders), key=ranks, kind="stable", ignore_index=True)


def _summary_row(folder: Path, record: RunRecord, name: str, scores: ArmScores) -> dict[str, Any]:
    arm, seeds = record.scenario.arms[name], record.scenario.seeds
    estimates = scores.estimates(scores.gaps)
    validation = pd.DataFrame(job.validation() for job in scores.jobs).mean(skipna=False)
    row: dict[str, Any] = {"arm": name} | {f"validation_{score}": validation[score] for score in VALIDATION}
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
        "without_model": sum(period == record.cohort.periods[-1] for period, _ in scores.gaps),
        "seeds": len(seeds),
        "model": arm.model.name,
        "scope": arm.scope,
        "arrival": arm.arrival,
        "memory": arm.memory.name if arm.memory else "",
    }
