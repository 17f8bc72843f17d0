"""What a column's cells show about how it writes numbers and times."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

from fedsim.core.errors import FedsimError
from fedsim.data.reading.cells import (
    CLOCK,
    DAY_OR_MONTH_FIRST,
    FIRST_GROUP,
    GROUP_SPACE,
    NAME_THE_ZONE,
    NEEDS_TIME_OF_DAY,
    OFFSET,
    CellType,
    Convention,
    DateOrder,
    Meaning,
    Spelling,
)
from fedsim.data.reading.header import Layout
from fedsim.data.reading.session import current_session

_MARKS = {"point": "[.]", "comma": ","}
_OTHER = {"point": "comma", "comma": "point"}
_NUMBERS = ("integer", "number", "reading", "result", "hours")
_TIMES = ("time", "moment")
_MIDNIGHT = rf"[ T](0?0:00(:00(\.0+)?)?|12:00(:00)? ?AM)({OFFSET})?$"

Column = tuple[str, CellType]


def conventions(
    layout: Layout, columns: Collection[Column], spelling: Spelling, rows: int
) -> list[Convention]:
    """For each column, from the first rows. One that the file lacks gets the default."""
    present = {
        name: layout.position(name)
        for name, kind in columns
        if kind in _NUMBERS + _TIMES and layout.has(name)
    }
    sample = layout.sample(set(present.values()), rows)
    texts = {column: sample[present[column[0]]] for column in columns if column[0] in present}
    numbers = {
        (name, kind): _Marks.shown_by(cells)
        for (name, kind), cells in texts.items()
        if kind in _NUMBERS and not layout.stores_numbers(present[name])
    }
    times = {column: cells for column, cells in texts.items() if column[1] in _TIMES}
    in_file = {mark for marks in numbers.values() for mark in marks.decimal}
    orders = {column: date_orders(cells) for column, cells in times.items()}
    orders_in_file = {order for shown in orders.values() for order in shown}

    session, found = current_session(), {}
    session.decimals |= in_file
    for column, marks in numbers.items():
        point, comma = (_meaning(mark, marks, column[1], in_file, spelling, layout) for mark in _MARKS)
        found[column] = Convention(point, comma)
    for column, cells in times.items():
        order = _order(orders[column] or orders_in_file, spelling)
        session.date_orders |= {order} - {"auto"}
        offsets = _has_offsets(layout, column, cells, spelling)
        found[column] = Convention(dates=order, offsets=offsets, time_zone=spelling.time_zone)
    return [found.get(column, Convention()) for column in columns]


@dataclass(frozen=True)
class _Marks:
    decimal: set[str]  # as in 1,5 or 1.234,5
    grouping: set[str]  # as in 1.234.567 or 1.234,5
    hundreds: bool  # the column holds values that thousands would be at home among

    @classmethod
    def shown_by(cls, cells: Collection[str]) -> "_Marks":
        lines = "\n".join(cells).replace("\N{MINUS SIGN}", "-")

        def shows(form: str) -> bool:
            return re.search(f"^{form}$", lines, re.MULTILINE) is not None

        decimal, grouping = set(), set()
        for name, mark in _MARKS.items():
            other = _MARKS[_OTHER[name]]
            if not re.search(mark, lines):
                continue
            whole = rf"[-+]?\d*|{FIRST_GROUP}(({other}|{GROUP_SPACE})\d{{3}})+"
            if shows(rf"(?!{FIRST_GROUP}{mark}\d{{3}}$)({whole}){mark}\d+([eE][-+]?\d+)?"):
                decimal.add(name)
            if shows(rf"{FIRST_GROUP}({mark}\d{{3}})+({mark}\d{{3}}|{other}\d+)"):
                grouping.add(name)
        return cls(decimal, grouping, shows(r"[-+]?[1-9]\d\d([.,]\d\d?)?"))


def _meaning(
    mark: str, column: _Marks, kind: CellType, in_file: set[str], spelling: Spelling, layout: Layout
) -> Meaning:
    """What a mark means in a cell such as 1,234. A wrong guess would be out by a factor of a thousand."""
    other = _OTHER[mark]
    if mark in column.grouping:
        return "in doubt" if mark in column.decimal else "thousands"
    if mark in column.decimal:
        return "decimal" if other not in column.decimal or spelling.decimal == mark else "in doubt"
    if spelling.decimal == mark or other in column.grouping:
        return "decimal"
    if spelling.decimal == other and (mark not in in_file or other in column.decimal):
        return "thousands"
    if other in in_file:
        # Columns from different systems may differ, so the other columns alone prove nothing.
        return "thousands" if column.hundreds and kind != "result" and mark not in in_file else "in doubt"
    if mark in in_file or (mark == "point" and layout.delimiter == ","):
        return "decimal"
    if spelling.usual_decimal in _MARKS:
        likely = spelling.usual_decimal == mark and layout.delimiter != ","
        return "decimal" if likely else "in doubt"
    return "decimal" if mark == "point" and layout.delimiter != ";" else "in doubt"


def date_orders(cells: Collection[str]) -> set[str]:
    """The orders that days after the twelfth show."""
    return {
        order
        for first, second in re.findall(f"^{DAY_OR_MONTH_FIRST}", "\n".join(cells), re.MULTILINE)
        for order, day in (("day-first", first), ("month-first", second))
        if int(day) > 12
    }


def _order(shown: set[str], spelling: Spelling) -> DateOrder:
    if spelling.dates != "auto":
        return spelling.dates
    if not shown:
        return spelling.usual_dates or "auto"
    return cast(DateOrder, min(shown)) if len(shown) == 1 else "auto"


def _has_offsets(layout: Layout, column: Column, cells: Collection[str], spelling: Spelling) -> bool:
    """Also refuses columns between which hours cannot be counted."""
    name, kind = column
    clocks = list(filter(re.compile(CLOCK).search, cells))
    offsets = bool(clocks) and all(map(re.compile(f"{CLOCK}{OFFSET}$").search, clocks))
    if kind != "moment" or not clocks:
        return offsets
    place = f"{layout.path}, column {name}"
    # A date that was stored as a timestamp has gained a midnight.
    if len(clocks) > 1 and all(map(re.compile(_MIDNIGHT).search, clocks)):
        raise FedsimError(f"{place}: every time is midnight, so it {NEEDS_TIME_OF_DAY}.")
    seen: dict[bool, str] = current_session().moments
    seen.setdefault(offsets, place)
    if len(seen) > 1 and spelling.time_zone is None:
        raise FedsimError(f"{seen[True]} has UTC offsets, and {seen[False]} has none. {NAME_THE_ZONE}.")
    return offsets
