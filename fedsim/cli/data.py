"""`fedsim data ...`"""

from pathlib import Path

import click


@click.group()
def data() -> None:
    """Make and examine data."""


@data.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--patients", type=click.IntRange(1, 1_000_000), default=5_400, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def synth(folder: Path, patients: int, seed: int) -> None:
    """Write a made-up cohort as MIMIC-III tables, with a years file."""
    from fedsim.data.synthetic.tables import write_tables

    write_tables(folder.resolve(), patients, seed)
    click.echo(f"Wrote {patients:,} synthetic patients to {folder}. Use them with --data.")
