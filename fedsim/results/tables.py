"""metrics.csv and summary.csv, from the jobs' score histograms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedsim.data.cohort import ALL
from fedsim.layout import JobFolder
from fedsim.metrics import METRICS, Histogram
from fedsim.results.run_folder import Record
from fedsim.storage import write_file

METRIC_COLUMNS = ["arm", "seed", "trained_through", "site", "period", "metric", "value", "n", "events"]
SCORES = ["auroc", "auprc", "next_period_auroc", "forgetting", "log_loss"]


@dataclass(frozen=True)
class Results:
    summary: pd.DataFrame
    metrics: pd.DataFrame
    folder: Path


def origin_text(record: Record) -> str:
    """What is real in a run, in a few words."""
    provenance = record["provenance"]
    parts = ["real data" if provenance["data"] == "real" else "synthetic data"]
    return "; ".join(
        parts + [f"{provenance[part]} {part}" for part in ("sites", "periods") if provenance[part]]
    )


def write_tables(folder: Path, record: Record, arms: Sequence[str]) -> Results:
    """`arms` are those whose every seed has finished."""
    scenario, periods = record["scenario"], record["cohort"]["periods"]
    rows = [
        (arm, seed, *row)
        for arm in arms
        for seed in scenario["seeds"]
        for row in _metric_rows(pd.read_parquet(JobFolder.of(folder, arm, seed).scores), periods)
    ]
    metrics = pd.DataFrame(rows, columns=METRIC_COLUMNS).assign(origin=origin_text(record))
    pooled = metrics[metrics["site"] == ALL]
    summary = pd.DataFrame(
        [_summary_row(arm, scenario["arms"][arm], pooled[pooled["arm"] == arm], record) for arm in arms],
        columns=[
            "arm",
            *SCORES,
            "auroc_sd",
            "auprc_sd",
            "n",
            "events",
            "seeds",
            "model",
            "scope",
            "arrival",
            "memory",
        ],
    ).assign(origin=origin_text(record))
    write_csv(folder / "metrics.csv", metrics)
    write_csv(folder / "summary.csv", summary)
    return Results(summary, metrics, folder)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    texts: pd.DataFrame = table.select_dtypes("str")
    safe = {name: texts[name].str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True) for name in texts}
    write_file(path, table.assign(**safe).to_csv(index=False, lineterminator="\n").encode())


def _metric_rows(scores: pd.DataFrame, periods: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    cells = scores[["bin", "negatives", "positives"]].to_numpy()
    # Where there is one period, it is the pooled one.
    views = [scores.assign(site=ALL, period=ALL), scores.assign(period=ALL)]
    if list(periods) != [ALL]:
        views += [scores.assign(site=ALL), scores]
    groups: dict[Any, Any] = {}
    for view in views:
        groups |= view.groupby(["trained_through", "site", "period"]).indices
    order = {period: index for index, period in enumerate([ALL, *periods])}
    for key in sorted(groups, key=lambda key: (order[key[0]], key[1] != ALL, key[1], order[key[2]])):
        histogram = Histogram.from_table(cells[groups[key]])
        for name, metric in METRICS.items():
            yield *key, name, metric(histogram), histogram.size, histogram.events


def _summary_row(name: str, arm: dict[str, Any], pooled: pd.DataFrame, record: Record) -> dict[str, Any]:
    periods = record["cohort"]["periods"]
    by_seed = pd.DataFrame(
        [_seed_scores(rows, periods, arm["arrival"] == "incremental") for _, rows in pooled.groupby("seed")],
        columns=[*SCORES, "n", "events"],
    )
    return {
        "arm": name,
        **{score: by_seed[score].mean(skipna=False) for score in SCORES},
        **{f"{score}_sd": by_seed[score].std(skipna=False) for score in ("auroc", "auprc")},
        **{count: int(by_seed[count].iloc[0]) if len(by_seed) else 0 for count in ("n", "events")},
        "seeds": len(record["scenario"]["seeds"]),
        "model": arm["model"]["name"],
        "scope": arm["scope"],
        "arrival": arm["arrival"],
        "memory": arm["memory"]["name"] if arm["memory"] else "",
    }


def _seed_scores(pooled: pd.DataFrame, periods: Sequence[str], incremental: bool) -> dict[str, Any]:
    final = pooled[(pooled["trained_through"] == periods[-1]) & (pooled["period"] == ALL)]
    scores = dict(zip(final["metric"], final["value"], strict=True)) | dict(final.iloc[0][["n", "events"]])
    if incremental and len(periods) > 1:
        # A period with one class is left out for every arm alike. A period that only this arm could not
        # score makes its mean undefined, since a mean over other periods would not compare.
        rankable = pooled[
            (pooled["metric"] == "auroc") & (pooled["events"] > 0) & (pooled["events"] < pooled["n"])
        ]
        auroc = rankable.set_index(["trained_through", "period"])["value"].to_dict()
        ahead = [auroc[pair] for pair in pairwise(periods) if pair in auroc]
        lost = [auroc[old, old] - auroc[periods[-1], old] for old in periods[:-1] if (old, old) in auroc]
        scores |= {"next_period_auroc": np.mean(ahead or np.nan), "forgetting": np.mean(lost or np.nan)}
    return scores
