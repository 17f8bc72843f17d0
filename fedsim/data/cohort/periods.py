"""The names of periods, and their order."""

import re
from collections.abc import Collection, Iterable

import pandas as pd

from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling, not_one_of, plain_spelling
from fedsim.data.source import Grouping, Periods

MAX_PERIODS = 500


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorts numbers by size, also within text, so that wave 2 comes before wave 10."""

    def key(name: str) -> tuple[float, str]:
        number = float(name) if _is_number(name) else 0
        return number, re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)

    return sorted(names, key=key)


def _is_number(name: str) -> bool:
    return re.fullmatch(r"-?\d+(\.\d+)?", name) is not None


def named_periods(
    values: "pd.Series[str]", settings: Periods, grouping: Grouping
) -> tuple["pd.Series[str]", list[str]]:
    """Each stay's period, and all periods in order. A stated order may list periods that these stays lack."""
    names = {value: _band(value, settings) for value in natural_order(set(values))}
    present = list(dict.fromkeys(names.values()))
    if len(present) > MAX_PERIODS:
        raise FedsimError(
            f"{settings.by} has {len(present):,} values, and the limit is {MAX_PERIODS} periods. "
            "Group them with data.periods.width, or use another column."
        )
    order = list(settings.order or grouping.order)
    if not order:
        if grouping.as_periods == "real" and not _order_is_evident(present):
            raise FedsimError(
                f"The names of the periods ({', '.join(present):.200}) do not show their order. "
                "List them in data.periods.order."
            )
        return values.map(names), present
    if len(set(map(plain_spelling, order))) < len(order):
        raise FedsimError("data.periods.order: a period is listed twice. Keep one.")
    spelled = {name: find_spelling(name, order) for name in present}
    if unlisted := [name for name in present if spelled[name] is None]:
        unmatched = [typed for typed in order if typed not in spelled.values()]
        typo = (
            f" If this is a typing error: {not_one_of('period', unmatched[0], unlisted)}" if unmatched else ""
        )
        raise FedsimError(f"data.periods.order lacks {', '.join(unlisted):.200}. List every period.{typo}")
    return values.map(names).map(spelled), order


def _band(value: str, settings: Periods) -> str:
    if settings.width == 1:
        return value
    if not re.fullmatch(r"\d+", value):
        raise FedsimError(f"data.periods.width needs whole numbers, and {settings.by} holds {value!r:.60}.")
    first = int(value) - (int(value) - settings.start) % settings.width
    return f"{first}-{first + settings.width - 1}"


def _order_is_evident(names: Collection[str]) -> bool:
    """True of 2019, 2019-Q1, 1999-2000 and wave 2; not of Q1 2019, 01/02/2019 or early."""
    if len(names) == 1 or all(map(_is_number, names)):
        return True
    shapes = {re.sub(r"\d+", "0", name) for name in names}
    leading = r"\D*\d+\D*|\D*\d{4}\D.*|\d+-\d+"
    month_first = r"\d\d?-\d{4}"
    return len(shapes) == 1 and all(
        re.fullmatch(leading, name) and not re.fullmatch(month_first, name) for name in names
    )
