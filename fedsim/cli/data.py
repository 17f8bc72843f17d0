"""`fedsim data ...`"""

import json
from pathlib import Path
from typing import Any

import click

from fedsim.cli.options import data_option, scenario_argument, set_option


@click.group()
def data() -> None:
    """Fetch, make and examine data."""


@data.command()
@scenario_argument
@data_option
@set_option
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
def inspect(scenario: str, data: str | None, overrides: dict[str, Any], as_json: bool) -> None:
    """Show SCENARIO's cohort: funnel, sites and periods, coverage, drift, and what looks wrong."""
    from fedsim.study.scenario import load_scenario

    source = load_scenario(scenario, data, overrides=overrides).data

    from fedsim.data.cache import prepared
    from fedsim.data.cohort import open_cohort
    from fedsim.data.inspection import overview

    cohort = open_cohort(prepared(source))
    found = overview.inspect(cohort)
    if as_json:
        click.echo(json.dumps(found, indent=2, allow_nan=False))
        return

    from rich.console import Console

    from fedsim.cli.inspection import show_inspection

    show_inspection(Console(), cohort.description, found)


@data.command()
@click.argument("name")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--mirror", metavar="URL", help="A server that is laid out like physionet.org/files.")
def fetch(name: str, folder: Path, mirror: str | None) -> None:
    """Download an open PhysioNet data set. Running the same command again resumes it.

    \b
    NAME is one of: challenge-2012, challenge-2019, eicu-demo,
    mimic-iii-demo, mimic-iv-demo, mimic-iv-demo-meds.
    For mimic-iii, mimic-iv and eicu, it says how to get access.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from fedsim.data import download

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Files", total=None)
        fetched = download.fetch(
            name,
            folder.expanduser(),
            mirror or download.PHYSIONET,
            lambda done, total: progress.update(bar, completed=done, total=total),
        )
    unchecked = fetched.files - fetched.verified
    click.echo(
        f"{fetched.files:,} files are in {folder}. {fetched.verified:,} match the publisher's checksums"
        + (f"; for {unchecked:,} it publishes none." if unchecked else ".")
    )


@data.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--patients", type=click.IntRange(1, 1_000_000), default=5_400, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def synth(folder: Path, patients: int, seed: int) -> None:
    """Write a made-up cohort as MIMIC-III tables, with a years file."""
    from fedsim.data.synthetic.tables import write_tables

    write_tables(folder.resolve(), patients, seed)
    click.echo(f"Wrote {patients:,} synthetic patients to {folder}. Use them with --data.")
