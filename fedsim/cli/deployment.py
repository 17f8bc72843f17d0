"""The deployment commands."""

import click

COMMANDS: list[click.Command] = []
