"""`fedsim run`"""

from typing import Any

import click

from fedsim.cli.options import arm_option, data_option, device_option, scenario_argument, set_option


@click.command()
@scenario_argument
@data_option
@click.option(
    "--out", metavar="DIR", help="The output folder. By default, one under runs/ named after the study."
)
@arm_option
@set_option
@click.option(
    "--jobs",
    type=click.IntRange(1),
    help="Processes; by default one per core. 1 runs in this process, without Ray.",
)
@device_option
@click.option("--ray-address", metavar="ADDR", help="Join this Ray cluster instead of starting Ray here.")
def run(scenario: str, **choices: Any) -> None:
    """Simulate SCENARIO, a YAML file or the name of a bundled one such as mimic3_yearly.

    Running the same command again resumes it.
    """
    from fedsim.simulation.study import run as run_study

    run_study(scenario, **choices)
