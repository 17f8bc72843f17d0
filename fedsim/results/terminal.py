"""What a run prints. Names from the user's data are passed as Text, so they are never read as markup."""

import math
from collections import defaultdict
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedsim.data.cohort import ALL, Description
from fedsim.layout import JOB_FORMAT_VERSION, JobFolder
from fedsim.results.run_folder import Record
from fedsim.results.tables import Results, origin_text
from fedsim.storage import read_json

_NAMES_SHOWN = 12
_HEADINGS = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "next_period_auroc": "next-period AUROC",
    "forgetting": "forgetting",
}


def say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(text, style), soft_wrap=True)


def show_cohort(console: Console, cohort: Description) -> None:
    provenance = cohort.provenance
    for part, note in provenance.notes.items():
        origin = getattr(provenance, part)
        say(console, f"{part.capitalize() + ':':9}{origin} ({note})", "" if origin == "real" else "yellow")
    (first_step, left), *steps = cohort.funnel
    say(console, f"\n{left:>9,}  stays {first_step}")
    for reason, remaining in steps:
        if remaining < left:
            say(console, f"{remaining - left:>9,}  {reason}")
        left = remaining
    periods = f" over {len(cohort.periods)} periods" if provenance.periods else ""
    say(console, f"{left:>9,}  stays in the cohort, at {len(cohort.sites):,} sites{periods}", "bold")
    dropped: dict[str, int] = defaultdict(int)
    for reason, count in cohort.dropped.items():
        dropped["impossible" if reason.startswith("impossible") else reason] += count
    if dropped:
        say(
            console,
            "Measurements dropped: " + "; ".join(f"{count:,} {reason}" for reason, count in dropped.items()),
        )
    console.print()


def show_results(console: Console, results: Results, record: Record) -> None:
    summary = results.summary
    if len(summary):
        console.print()
        console.print(_comparison(summary), crop=False)
        patients = f"{summary['n'].max():,} test stays, {summary['events'].max():,} with the outcome"
        seeds = f"; mean ± SD of {summary['seeds'].max()} seeds" if summary["seeds"].max() > 1 else ""
        say(console, f"{patients}{seeds}. {origin_text(record).capitalize()}.")
        if summary["auroc"].isna().any():
            say(console, "A score is empty where the test stays have one class, or some have no model.")
    for line in _small_sites(results.folder, record, list(summary["arm"])):
        say(console, line, "yellow")
    say(console, f"Results: {results.folder}")


def _comparison(summary: pd.DataFrame) -> Table:
    shown = [score for score in _HEADINGS if score in ("auroc", "auprc") or summary[score].notna().any()]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("arm", no_wrap=True, min_width=int(summary["arm"].str.len().max()))
    for score in shown:
        table.add_column(_HEADINGS[score], justify="right")
    for row in summary.to_dict("records"):
        table.add_row(
            Text(row["arm"]), *(_score(row[score], row.get(f"{score}_sd", math.nan)) for score in shown)
        )
    return table


def _score(mean: float, deviation: float) -> str:
    if math.isnan(mean):
        return ""
    return f"{mean:z.3f}" if math.isnan(deviation) else f"{mean:.3f} ± {deviation:.3f}"


def _small_sites(folder: Path, record: Record, arms: list[str]) -> list[str]:
    """Who never had enough training patients, and who had to wait for more."""
    scenario = record["scenario"]
    sat_out: dict[str, set[str]] = defaultdict(set)
    trained: set[str] = set()
    for arm in arms:
        for stage in read_json(JobFolder.of(folder, arm, scenario["seeds"][0]).log, JOB_FORMAT_VERSION)[
            "stages"
        ]:
            trained.update(stage.get("samples", ()))
            for site in stage.get("sat_out", ()):
                sat_out[site].add(stage["period"])
    limit = f"fewer than min_cell = {scenario['min_cell']} training patients"
    never = ["all sites pooled" if site == ALL else site for site in sorted(sat_out) if site not in trained]
    waited = [f"{site} ({len(sat_out[site])})" for site in sorted(sat_out) if site in trained and site != ALL]
    lines = [
        (f"Too small to train ({limit})", never),
        (f"Sat out some periods ({limit}; how many periods)", waited),
    ]
    return [f"{title}: {_some(names)}." for title, names in lines if names]


def _some(names: list[str]) -> str:
    rest = f" and {len(names) - _NAMES_SHOWN} more (see job.json)" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + rest
