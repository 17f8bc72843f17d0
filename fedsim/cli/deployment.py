"""`fedsim federation`, `server`, `client`, `doctor`, `audit` and `data split`"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fedsim.cli.data import data as data_group
from fedsim.cli.options import arm_option, data_option, scenario_argument, set_option

Command = Callable[..., None]


class _Folder(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if not str(value):
            self.fail("it is empty. Name a folder.", param, ctx)
        return Path(value).expanduser()


_FOLDER = _Folder()


def _site_names(command: Command) -> Command:
    """Takes both `--site a --site b` and `--site a b`."""
    for decorate in (
        click.option(
            "--site", "sites", metavar="NAME...", multiple=True, required=True, help="The hospitals."
        ),
        click.argument("more_sites", metavar="", nargs=-1),
        click.argument("folder", metavar="DIR", type=_FOLDER),
    ):
        command = decorate(command)
    return command


def _site_options(command: Command) -> Command:
    devices = click.Choice(["auto", "cpu", "cuda"], case_sensitive=False)
    for decorate in (
        click.option("--out", metavar="DIR", help="For the logs, state and models. Default: the policy's."),
        click.option("--device", type=devices, help="Where to train. Default: the policy's."),
        click.option(
            "--data", metavar="PATH", help="A shard from 'data split', or the hospital's own files."
        ),
        click.option("--kit", metavar="DIR", type=_FOLDER, required=True, help="This hospital's kit."),
    ):
        command = decorate(command)
    return command


@click.group()
def federation() -> None:
    """Make and revoke the kits that let hospitals join a real study."""


@federation.command()
@click.option("--address", metavar="HOST:PORT", required=True, help="Where hospitals reach the coordinator.")
@_site_names
def init(folder: Path, address: str, sites: tuple[str, ...], more_sites: tuple[str, ...]) -> None:
    """Write DIR/server/ for the coordinator, and DIR/NAME/ for each hospital."""
    from fedsim.deployment.kits import SERVER_FOLDER
    from fedsim.deployment.kits.enrolment import found_federation

    kits = found_federation(folder, address, sites + more_sites)
    click.echo(f"The coordinator's kit: {folder / SERVER_FOLDER}")
    _show_kits(kits)


@federation.command()
@_site_names
def add(folder: Path, sites: tuple[str, ...], more_sites: tuple[str, ...]) -> None:
    """Write kits for more hospitals, or a new one for a revoked hospital."""
    from fedsim.deployment.kits.enrolment import add_sites

    _show_kits(add_sites(folder, sites + more_sites))


def _show_kits(kits: list[Path]) -> None:
    click.echo("Each of these holds a private key. Hand it to its hospital alone, then delete your copy:")
    for kit in kits:
        click.echo(f"  {kit}")


@federation.command()
@_site_names
def revoke(folder: Path, sites: tuple[str, ...], more_sites: tuple[str, ...]) -> None:
    """Refuse these hospitals' keys from now on, also in a running study."""
    from fedsim.deployment.kits.enrolment import revoke_sites

    click.echo(f"Revoked. Still enrolled: {', '.join(revoke_sites(folder, sites + more_sites)) or 'nobody'}")


@click.command()
@scenario_argument
@click.option("--kit", metavar="DIR", type=_FOLDER, required=True, help="The coordinator's kit.")
@click.option("--out", metavar="DIR", type=_FOLDER, required=True, help="The output folder.")
@arm_option
@set_option
@click.option("--listen", metavar="HOST:PORT", help="Where to listen, if not at the address that sites dial.")
def server(
    scenario: str, kit: Path, out: Path, arms: tuple[str, ...], overrides: dict[str, Any], listen: str | None
) -> None:
    """Run SCENARIO with the hospitals' own machines.

    Running the same command again resumes it.
    """
    from pydantic_core import to_jsonable_python
    from rich.console import Console

    from fedsim.deployment.kits import Address, ServerKit
    from fedsim.study.scenario import load_scenario

    resolved, opened = load_scenario(scenario, None, arms, overrides), ServerKit(kit)
    address = opened.address if listen is None else Address.parse(listen, "--listen")
    # Only now the heavy libraries, so that a mistake is reported at once.
    from fedsim.deployment.coordinator.study import Coordinator

    invocation = {"scenario": scenario, "data": None, "arms": arms, "overrides": overrides}
    Coordinator(resolved, opened, out, to_jsonable_python(invocation, fallback=str), Console()).run(address)


@click.command()
@_site_options
@click.option(
    "--approve",
    metavar="FINGERPRINT|any",
    help="The study to take part in; 'any' is for trials. Default: ask at the terminal.",
)
def client(kit: Path, approve: str | None, **choices: str | None) -> None:
    """Take part in the coordinator's study as one hospital, until it ends.

    Running the same command again resumes it.
    """
    from fedsim.deployment.kits import SiteKit
    from fedsim.deployment.kits.policy import read_policy

    opened, policy = SiteKit(kit), read_policy(kit, **choices)
    click.echo(f"Site {opened.site}, reading {policy.data_path}")
    from fedsim.deployment.hospital.client import take_part

    take_part(opened, policy, click.echo, approve)


@click.command()
@_site_options
def doctor(kit: Path, **choices: str | None) -> None:
    """Check a hospital's kit, connection, data and GPU, name each fix, and show the study on offer."""
    from fedsim.deployment.hospital.doctor import Doctor
    from fedsim.deployment.kits.policy import read_policy

    marks = {True: ("ok  ", "green"), False: ("FAIL", "red"), None: ("--  ", "yellow")}
    healthy, examiner = True, Doctor(kit, lambda: read_policy(kit, **choices))
    for finding in examiner.examine():
        click.echo(f"{click.style(*marks[finding.passed])} {finding.check:<11}{finding.text}")
        healthy = healthy and bool(finding.passed)
    for text in examiner.account:
        click.echo(f"\n{text}")
    if not healthy:
        raise click.exceptions.Exit(1)


@click.command()
@click.option("--kit", metavar="DIR", type=_FOLDER, required=True, help="This hospital's kit.")
@click.option("--out", metavar="DIR", help="The client's work folder. Default: the policy's.")
def audit(kit: Path, out: str | None) -> None:
    """Sum up in plain words what a hospital has approved and sent."""
    from fedsim.deployment.hospital.audit_summary import summarise
    from fedsim.deployment.kits.policy import read_policy

    for line in summarise(read_policy(kit, out=out).out):
        click.echo(line)


@data_group.command()
@scenario_argument
@data_option
@click.option("--out", metavar="DIR", type=_FOLDER, required=True, help="A new or empty folder.")
@set_option
def split(scenario: str, data: str | None, out: Path, overrides: dict[str, Any]) -> None:
    """Write each site's share of SCENARIO's data to DIR/<site>/, for 'fedsim client --data'."""
    from fedsim.deployment.kits.shards import split_data
    from fedsim.study.scenario import load_scenario

    for site, (folder, stays) in split_data(load_scenario(scenario, data, (), overrides).data, out).items():
        click.echo(f"{site}: {stays:,} stays in {folder}")


COMMANDS: list[click.Command] = [federation, server, client, doctor, audit]
