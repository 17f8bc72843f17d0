"""The `fedsim` command. Commands import what they need when they run, so that help answers at once."""

from typing import Any

import click

from fedsim.cli import deployment, report
from fedsim.cli.data import data
from fedsim.cli.init import init
from fedsim.cli.run import run
from fedsim.core.errors import FedsimError, disk_trouble

INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FedsimError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click ends quietly, as after `| head`
        except OSError as error:
            raise click.ClickException(disk_trouble(error)) from None
        except KeyboardInterrupt:
            click.echo("\nStopped. Run the same command again to resume.", err=True)
            raise click.exceptions.Exit(INTERRUPTED) from None


@click.group(
    cls=_Commands,
    commands=[data, init, run, *deployment.COMMANDS, *report.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="fedsim")
def main() -> None:
    """Train clinical risk models across hospitals and years, and compare with pooling or going alone."""
