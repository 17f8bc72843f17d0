"""Arguments that several commands share."""

from typing import Any

import click


def parse_overrides(
    _context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, Any]:
    from fedsim.study.document import parse_assignment

    return dict(map(parse_assignment, texts))


scenario_argument = click.argument("scenario")
data_option = click.option("--data", metavar="PATH", help="The data to read, in place of the scenario's own.")
arm_option = click.option(
    "--arm", "arms", metavar="NAME", multiple=True, help="Run only this arm. Repeatable."
)
set_option = click.option(
    "--set",
    "overrides",
    metavar="KEY=VALUE",
    multiple=True,
    callback=parse_overrides,
    help="Change a scenario key, such as training.rounds=10. Repeatable.",
)
device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="Where to train. auto uses CUDA when it is there.",
)
