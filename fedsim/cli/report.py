"""`fedsim report` and `fedsim predict`: what to do with a finished run."""

from pathlib import Path
from typing import Any

import click

from fedsim.cli.options import parse_overrides


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def report(folder: Path) -> None:
    """Rebuild report.html in DIR, the output folder of a run."""
    from fedsim.report.page import write_report

    click.echo(f"Report: {write_report(folder.expanduser())}")


@click.command()
@click.argument("model_dir")
@click.option("--data", metavar="PATH", required=True, help="The new patients. They need no outcome.")
@click.option(
    "--out", metavar="FILE", type=Path, required=True, help="A .csv or .parquet file for the risks."
)
@click.option(
    "--scenario",
    metavar="SCENARIO",
    help="Read the data as this scenario does, for another source or layout.",
)
@click.option("--site", metavar="NAME", help="Use this hospital's head, for an arm trained with site_heads.")
@click.option(
    "--set",
    "overrides",
    metavar="KEY=VALUE",
    multiple=True,
    callback=parse_overrides,
    help="Change how the data is read, such as data.spelling.dates=day-first. Repeatable.",
)
@click.option(
    "--as-is",
    metavar="FEATURE",
    multiple=True,
    help="Take this feature's values though they look like another unit. Repeatable.",
)
def predict(
    model_dir: str, data: str, out: Path, scenario: str | None, site: str | None, **choices: Any
) -> None:
    """Score new patients with the model in MODEL_DIR, such as DIR/arms/federated/seed-0/model."""
    from fedsim.prediction import check_destination, load_model, write_risks

    out = out.expanduser()
    check_destination(out)
    predictor = load_model(model_dir, site)
    risks = predictor.predict(data, scenario, click.echo, **choices)
    write_risks(out, risks)
    click.echo(
        f"Wrote {len(risks):,} risks to {out}; {risks['alert'].sum():,} are above the alert threshold of "
        f"{predictor.threshold:.3f}. The model was trained on {risks['trained_on'][0]}."
    )


COMMANDS: list[click.Command] = [report, predict]
