"""What a run prints. Names from the user's data are passed as Text, so they are never read as markup."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pandas as pd
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table
from rich.text import Text

from fedsim.data.cohort import Description
from fedsim.results.caveats import caveats
from fedsim.results.estimates import HELD_OUT, OVER_TIME, WITHIN
from fedsim.results.measures import RANKING
from fedsim.results.tables import Results
from fedsim.results.verdicts import CHOICE_RULE, Findings, sweep_table
from fedsim.results.wording import HEADINGS, counted, number, origin_text, span
from fedsim.study.job_folder import REPORT_FILE, JobFolder
from fedsim.study.record import RunRecord

_SECONDS_BETWEEN_LOOKS = 0.3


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
    say(console, f"{left:>9,}  stays in the cohort, at {counted(len(cohort.sites), 'site')}{periods}", "bold")
    dropped: dict[str, int] = defaultdict(int)
    for reason, count in cohort.dropped.items():
        dropped["impossible" if reason.startswith("impossible") else reason] += count
    if dropped:
        say(
            console,
            "Measurements dropped: " + "; ".join(f"{count:,} {reason}" for reason, count in dropped.items()),
        )
    console.print()


def _share_done(job: JobFolder) -> float:
    try:
        return float(job.progress.read_bytes())
    except FileNotFoundError:
        return float(job.log.exists())


@contextmanager
def showing_progress(console: Console, jobs: Mapping[str, Sequence[JobFolder]]) -> Iterator[None]:
    """A bar per arm, fed by the files that the jobs write wherever they run."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    bars = Progress(*columns, console=console, auto_refresh=False)
    tasks = {arm: bars.add_task(arm, total=len(folders)) for arm, folders in jobs.items()}
    finished = threading.Event()

    def look() -> None:
        for task in bars.tasks:
            done = sum(map(_share_done, jobs[task.description]))
            # Early stopping moves the goal, and a bar should not run backwards.
            bars.update(tasks[task.description], completed=max(done, task.completed))
        bars.refresh()

    def keep_looking() -> None:
        while not finished.wait(_SECONDS_BETWEEN_LOOKS):
            look()

    watcher = threading.Thread(target=keep_looking, daemon=True)
    with bars:
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()
            look()


def show_results(console: Console, results: Results, record: RunRecord) -> None:
    summary = results.summary
    if len(summary):
        _show_table(console, *arms_table(summary, len(record.cohort.sites) > 1))
        fullest = summary.nlargest(1, "n").iloc[0]
        patients = f"{fullest['n']:,} test stays, {fullest['events']:,} with the outcome"
        seeds = f"; mean ± SD of {fullest['seeds']} seeds" if fullest["seeds"] > 1 else ""
        say(console, f"{patients}{seeds}. {origin_text(record.provenance).capitalize()}.")
    for arm in record.scenario.sweeps:
        _show_table(console, *sweep_table(record, summary, arm))
        say(console, f"Sweep of {arm}. {CHOICE_RULE}")
    for question, answers in Findings(results, record).answers().items():
        say(console, f"\n{question}", "bold")
        for answer in answers:
            say(console, "  " + f"{answer.lead} {answer.detail}".strip())
            for point in answer.points:
                say(console, f"    {point}")
    console.print()
    for line in caveats(results, record):
        say(console, line, "yellow")
    say(console, f"Results: {results.folder}")
    say(console, f"Report:  {results.folder / REPORT_FILE}")


def arms_table(summary: pd.DataFrame, several_sites: bool) -> tuple[list[str], list[list[str]]]:
    first, *others = [WITHIN] * several_sites + [*RANKING]
    others += [score for score in (HELD_OUT, *OVER_TIME) if summary[score].notna().any()]
    rows = [
        [
            row["arm"],
            " ± ".join(filter(None, [number(row[first]), number(row[f"{first}_sd"])])),
            span(row[f"{first}_low"], row[f"{first}_high"]),
            *(number(row[score]) for score in others),
        ]
        for row in summary.to_dict("records")
    ]
    headings = [HEADINGS[score].replace(" ", "\n") for score in (first, *others)]
    return ["Arm", headings[0], "95% interval", *headings[1:]], rows


def _show_table(console: Console, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(headings):
        # A narrow terminal must not cut a name or a number short.
        width = max(map(len, [*heading.split("\n"), *(row[index] for row in rows)]))
        table.add_column(Text(heading), justify="right" if index else "left", no_wrap=True, min_width=width)
    for row in rows:
        table.add_row(*map(Text, row))
    console.print()
    console.print(table, crop=False)
