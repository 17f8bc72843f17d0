"""`fedsim init`"""

import shlex
from pathlib import Path
from typing import Any

import click

from fedsim.cli.options import set_option


@click.command()
@click.argument("tables", metavar="TABLE...", nargs=-1, required=True, type=Path)
@click.option("--label", metavar="COLUMN", required=True, help="The outcome to predict.")
@click.option(
    "--out", metavar="FILE", type=Path, default="study.yaml", show_default=True, help="The scenario to write."
)
@set_option
def init(tables: tuple[Path, ...], label: str, out: Path, overrides: dict[str, Any]) -> None:
    """Draft a scenario for one TABLE with a row per patient or visit, or for one per hospital.

    \b
    State what it cannot guess, or guesses wrongly, with --set:
      --set data.label.positive=[2,3]   --set data.label.above=7
      --set data.patient=COLUMN         --set data.sites.by=COLUMN
      --set data.encoding=cp1252        --set data.columns=[age,sex,died]
    """
    from rich.console import Console

    from fedsim.results.terminal import say, show_cohort
    from fedsim.study.drafting import write_draft
    from fedsim.study.drafting.draft import printable

    console = Console()
    with console.status("Reading the tables"):
        draft, cohort = write_draft(tables, label, out.expanduser(), overrides)
    show_cohort(console, cohort)
    for key in ("source", "label"):
        if (key,) in draft.comments:
            say(
                console,
                f"Check the {'patients' if key == 'source' else key}: {draft.comments[key,]}.",
                "yellow",
            )
    for title, columns in (("may give the label away", draft.giveaways), ("are no features", draft.left_out)):
        if columns:
            say(console, f"Left out, since they {title}:", "bold")
        for name, why in columns.items():
            say(console, printable(f"  {name}: {why}"))
    say(console, f"\nWrote {out}, with {len(cohort.features.features)} features.")
    say(console, "Read it, and remove any feature from after the moment of prediction. Then:")
    say(console, f"  fedsim run {shlex.quote(str(out))}")
