"""The report commands."""

import click

COMMANDS: list[click.Command] = []
