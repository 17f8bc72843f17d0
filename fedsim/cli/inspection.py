"""Prints an inspection. Names from the user's data are passed as Text, never read as markup."""

from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedsim.data.cohort import ALL, Description
from fedsim.results.terminal import say, show_cohort

_MOST_SITES = 24


def show_inspection(console: Console, description: Description, found: dict[str, Any]) -> None:
    show_cohort(console, description)
    splits = ", ".join(f"{split} {_cell(counts)}" for split, counts in found["splits"].items())
    say(console, f"Patients: {found['patients']:,}. Stays (events): {splits}")
    by_size = sorted(found["sites"], key=lambda site: -found["sites"][site]["stays"])
    sites = sorted(by_size[:_MOST_SITES])
    if len(sites) < len(by_size):
        say(console, f"The tables show the {len(sites)} largest sites; --json has all {len(by_size):,}.")

    groups = {site: found["sites"][site] for site in sites} | {ALL: found}
    periods = description.periods if description.provenance.periods else ()
    counts = {
        period: [_cell(group["periods"].get(period)) for group in groups.values()] for period in periods
    }
    counts[ALL] = [_cell(group) for group in groups.values()]
    _show_table(console, "Stays (events)", ["period", *groups], counts)
    coverage = {name: [_share(shares[site]) for site in sites] for name, shares in found["coverage"].items()}
    _show_table(console, "Stays with a value", ["feature", *sites], coverage)

    if found["drift"]:
        say(
            console,
            "\nLargest shifts between periods, in standard deviations",
            "bold",
        )
    for step in found["drift"]:
        changes = [f"{name} {shift:+.2f}" for name, shift in step["values"].items()]
        changes += [
            f"coverage of {name} {change:+.0%}"
            for name, change in step["coverage"].items()
            if abs(change) >= 0.1
        ]
        say(
            console,
            f"{step['from']} to {step['to']}: {', '.join(changes) or 'none, or too few stays to tell'}",
        )

    say(console, "\nWorth a look", "bold")
    pointers = [*map(_odd_unit, found["odd_units"]), *map(_giveaway, found["giveaways"])]
    for pointer in pointers:
        say(console, pointer, "yellow")
    if not pointers:
        say(console, "No site's units stand out, and no single feature gives the label away.")


def _cell(counts: dict[str, Any] | None) -> str:
    return f"{counts['stays']:,} ({counts['events']:,})" if counts else "-"


def _share(share: float) -> str:
    return "never" if share == 0 else "<1%" if share < 0.01 else f"{share:.0%}"


def _show_table(console: Console, title: str, headings: list[str], rows: dict[str, list[str]]) -> None:
    """Columns that do not fit the terminal continue in a further table."""
    say(console, f"\n{title}", "bold")
    lines = [headings, *([name, *cells] for name, cells in rows.items())]
    widths = [max(map(len, column)) + 3 for column in zip(*lines, strict=True)]
    pages: list[list[int]] = [[0, 1]]
    for column in range(2, len(headings)):
        if sum(widths[index] for index in pages[-1]) + widths[column] > console.width:
            pages.append([0])
        pages[-1].append(column)
    for page in pages:
        if page is not pages[0]:
            console.print()
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for index in page:
            table.add_column(Text(headings[index]), justify="right" if index else "left", overflow="fold")
        for line in lines[1:]:
            table.add_row(*(Text(line[index]) for index in page))
        console.print(table)


def _odd_unit(pointer: dict[str, Any]) -> str:
    def span(percentiles: Iterable[float]) -> str:
        return " / ".join(f"{value:.3g}" for value in percentiles)

    return (
        f"{pointer['feature']} may be in another unit at {pointer['site']}: its 10th / 50th / 90th "
        f"percentiles are {span(pointer['values'])}, against {span(pointer['elsewhere'])} at another site."
    )


def _giveaway(pointer: dict[str, Any]) -> str:
    return (
        f"{pointer['feature']} may give the label away: {pointer['by']} alone has an AUROC of "
        f"{pointer['auroc']:.2f}, and settles {pointer['settled']:.0%} of the stays labelled "
        f"{pointer['label']}. Check that it is known before the outcome, and does not define it."
    )
