"""SQL that reads a cell's text as a number, a time or a code, and complains about what it cannot read."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self
from zoneinfo import available_timezones

from pydantic import field_validator

from fedsim.core.settings import Settings, find_spelling

CellType = Literal[
    "verbatim",  # only trimmed
    "text",
    "integer",
    "number",
    "reading",  # a number that may be junk, which becomes NULL
    "result",  # a reading in a column that holds several kinds of measurement
    "hours",  # a number, or a duration such as 26:30
    "time",  # in UTC, if it has an offset or the scenario names the zone
    "moment",  # a time from which hours are counted, so it needs a time of day
]
Mark = Literal["auto", "point", "comma"]
DateOrder = Literal["auto", "day-first", "month-first"]
Meaning = Literal["decimal", "thousands", "in doubt"]

COMPLAINT_MARK = "\x1f"
_NO_TEXT = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n")
MISSING_SPELLINGS = (*_NO_TEXT, "none", "n.a.", "missing", "unknown", ".", "-", "--", "\N{EN DASH}", "?")

# These patterns mean the same to Python and to DuckDB.
FIRST_GROUP = r"[-+]?[1-9]\d{0,2}"
GROUP_SPACE = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
DAY_OR_MONTH_FIRST = r"(\d\d?)[/-](\d\d?)[/-]\d{4}"
CLOCK = r"\d:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?"
OFFSET = r" ?(?:Z|UTC|GMT|(?:UTC|GMT)?([-+])(\d\d?):?(\d\d)?)"
_ISO = r"\d{4}[-/]\d\d?[-/]\d\d?([ T]+\d\d?:\d\d(:\d\d(\.\d+)?)?)?"
_DURATION = r"^(?:(-?\d+) days?,? \+?)?(-?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$"

_DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y"]
_DAYS += ["%d%b%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"]
_ORDERED_DAYS = {"day-first": ["%d/%m/%Y", "%d-%m-%Y"], "month-first": ["%m/%d/%Y", "%m-%d-%Y"], "auto": []}
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%n", " %I:%M %p", " %I:%M:%S %p"]

NAME_THE_ZONE = "Name the zone of times without one in data.spelling.time_zone, such as Europe/Berlin"
NEEDS_TIME_OF_DAY = "has no time of day, which hourly steps need. Export the dates with their times"


class Spelling(Settings):
    """How the files write numbers and dates. `auto` goes by what a column shows, and stops where in doubt."""

    decimal: Mark = "auto"
    dates: DateOrder = "auto"
    time_zone: str | None = None  # of times that have no offset, and of calendar periods
    # For new patients: what the training files used, which holds only where a new file shows nothing.
    usual_decimal: Mark | None = None
    usual_dates: DateOrder | None = None

    @field_validator("time_zone")
    @classmethod
    def _is_a_zone(cls, typed: str | None) -> str | None:
        zone = typed and find_spelling(typed, available_timezones() - {"localtime", "Factory"})
        if typed is not None and not zone:
            raise ValueError(f"unknown time zone '{typed}'. Name one such as UTC or Europe/Berlin.")
        return zone

    def remembered(self) -> Self:
        """This spelling of the training files, as it applies to new patients' files."""
        usual = {"usual_decimal": self.decimal, "usual_dates": self.dates}
        return self.model_copy(update={"decimal": "auto", "dates": "auto", **usual})

    @property
    def is_remembered(self) -> bool:
        return self.usual_dates is not None

    def local(self, time: str) -> str:
        """SQL for what the clocks of `time_zone` showed at a time that was read."""
        return f"timezone({quoted(self.time_zone)}, timezone('UTC', {time}))" if self.time_zone else time


@dataclass(frozen=True)
class Convention:
    """How one column is read where a cell alone does not say."""

    point: Meaning = "decimal"  # in 1.234
    comma: Meaning = "in doubt"  # in 1,234
    dates: DateOrder = "auto"
    offsets: bool = False
    time_zone: str | None = None


def quoted(text: object) -> str:
    """A string literal for a query."""
    return "'" + str(text).replace("'", "''").replace("\0", "") + "'"


def listed(texts: Iterable[object]) -> str:
    return f"[{', '.join(map(quoted, texts))}]::VARCHAR[]"


def first_reason(rules: Mapping[str, str]) -> str:
    """SQL for the first reason whose condition holds, or NULL."""
    cases = " ".join(f"WHEN {condition} THEN {quoted(reason)}" for reason, condition in rules.items())
    return f"CASE {cases} END" if rules else "NULL::VARCHAR"


def as_code(text: str) -> str:
    """Exports write the id 7 as 7.0 or 7.00, and a day with its midnight. But 7.000 may be seven thousand."""
    endings = r"^(-?\d+)[.,](?:00?|0000+)$|^(\d{4,})[.,]000$|^(\d{4}-\d\d-\d\d) 00:00:00$"
    return rf"regexp_replace({text}, '{endings}', '\1\2\3')"


def is_missing(text: str) -> str:
    return f"coalesce(lower({text}) IN {listed(MISSING_SPELLINGS)}, true)"


def complaint(path: Path | None, column: str, text: str, fault: str) -> str:
    """An expression that stops the query. `faults` turns it into a message with the line.

    Without a path, the row's own `file` is named.
    """
    before, after = quoted(COMPLAINT_MARK), quoted(COMPLAINT_MARK.join(["", column, fault, ""]))
    return f"error({before} || {'file' if path is None else quoted(path)} || {after} || {text})"


def typed(cell: str, kind: CellType, convention: Convention, name: str) -> str:
    """Each expression tries the usual form first, since a file may have hundreds of millions of cells."""
    text = f"trim({cell})"

    def refuse(fault: str) -> str:
        return complaint(None, name, text, fault)

    def unless_missing(fault: str) -> str:
        return f"CASE WHEN NOT {is_missing(text)} THEN {refuse(fault)} END"

    number = _number(cell, text, convention, refuse)
    if kind == "verbatim":
        readings = [f"CASE WHEN contains({cell}, ' ') THEN {text} ELSE {cell} END"]
    elif kind == "text":
        readings = [f"CASE WHEN lower({text}) NOT IN {listed(_NO_TEXT)} THEN nfc_normalize({text}) END"]
    elif kind in ("reading", "result"):
        readings = [number]
    elif kind == "number":
        readings = [number, unless_missing("is not a number. Correct it")]
    elif kind == "hours":
        readings = [number, _duration(text), unless_missing("is not a number of hours. Write 26.5 or 26:30")]
    elif kind == "integer":
        readings = [
            f"CASE WHEN NOT contains({cell}, '.') THEN try_cast({cell} AS BIGINT) END",
            f"CASE WHEN {number} % 1 = 0 THEN try_cast({number} AS BIGINT) END",
            unless_missing("is not a whole number. Correct it"),
        ]
    else:
        readings = _times(cell, text, kind == "moment", convention, refuse)
        readings += [unless_missing("is not a full date. Write dates as 2008-12-31 or 2008-12-31 23:59")]
    # Outside a CASE, DuckDB computes what the fallbacks have in common for every cell.
    return f"CASE WHEN {cell} IS NOT NULL THEN coalesce({', '.join(readings)}) END"


def _number(cell: str, text: str, convention: Convention, refuse: Callable[[str], str]) -> str:
    """Only a number such as 1,234 depends on its column; 1,5 and 1.5 and 1,234.5 are the same in any."""
    bare = f"replace({text}, '\N{MINUS SIGN}', '-')"
    refusal = refuse("may hold a decimal or a thousands mark. Set data.spelling.decimal to point or comma")

    def without(marks: str) -> str:
        return f"regexp_replace({bare}, {quoted(marks)}, '', 'g')"

    forms = {}
    for mark, other, meaning in (("[.]", ",", convention.point), (",", "[.]", convention.comma)):
        either = {"decimal": bare, "thousands": without(mark), "in doubt": refusal}
        forms[rf"{FIRST_GROUP}{mark}\d{{3}}"] = either[meaning]
        forms[rf"{FIRST_GROUP}({mark}\d{{3}})+({other}\d+)?"] = without(mark)
        if meaning == "thousands":  # a cell far down the file contradicts the first ones
            forms[rf"[-+]?\d*{mark}\d+"] = refuse(
                "has the column's thousands mark for its decimals. Correct it"
            )
    forms[rf"{FIRST_GROUP}({GROUP_SPACE}\d{{3}})+([.,]\d+)?"] = without(GROUP_SPACE)
    cases = " ".join(f"WHEN regexp_full_match({bare}, {quoted(form)}) THEN {forms[form]}" for form in forms)
    # DuckDB would also read inf, nan and 1_2.
    digits = rf"CASE {cases} WHEN regexp_full_match({bare}, '[-+]?[\d.,]+([eE][-+]?\d\d?)?') THEN {bare} END"
    careful = f"try_cast(replace({digits}, ',', '.') AS DOUBLE)"
    if convention.point != "decimal":
        return careful
    usual = f"{cell} BETWEEN '0' AND ':' AND NOT contains({cell}, '_')"
    return f"coalesce(CASE WHEN {usual} THEN try_cast({cell} AS DOUBLE) END, {careful})"


def _duration(text: str) -> str:
    def part(group: int) -> str:
        return f"regexp_extract({text}, '{_DURATION}', {group})"

    days, hours, minutes, seconds = (f"coalesce(try_cast({part(n)} AS DOUBLE), 0)" for n in (1, 3, 4, 5))
    sign = f"CASE {part(2)} WHEN '-' THEN -1 ELSE 1 END"
    total = f"({days} * 86400 + {sign} * ({hours} * 3600 + {minutes} * 60 + {seconds})) / 3600"
    return f"CASE WHEN regexp_matches({text}, '{_DURATION}') THEN {total} END"


def _times(
    cell: str, text: str, needs_clock: bool, convention: Convention, refuse: Callable[[str], str]
) -> list[str]:
    order, zone = convention.dates, convention.time_zone
    ending = f"'({CLOCK}){OFFSET}$'"
    has_clock, has_offset = f"regexp_matches({text}, '{CLOCK}')", f"regexp_matches({text}, {ending})"
    sign, hours, minutes = (f"regexp_extract({text}, {ending}, {group})" for group in (2, 3, 4))
    offset = f"to_minutes(({sign} || '1')::INTEGER * (('0' || {hours})::INT * 60 + ('0' || {minutes})::INT))"
    before_offset = rf"regexp_replace({text}, {ending}, '\1')"
    with_offset = f"{_wall_clock(before_offset, order)} - {offset}"

    # DuckDB's own cast would drop an offset without a word.
    usual = f"""CASE WHEN strlen({cell}) = 19 AND {cell} BETWEEN '19' AND '23' AND {cell}[17] = ':'
        AND {cell}[14] = ':' THEN try_cast({cell} AS TIMESTAMP) END"""
    without_offset = _wall_clock(text, order)
    cases = {}
    if needs_clock:
        cases[f"NOT {has_clock} AND {without_offset} NOT NULL"] = refuse(NEEDS_TIME_OF_DAY)
    if zone:
        cases[has_offset] = with_offset
        without_offset = f"timezone('UTC', timezone({quoted(zone)}, {without_offset}))"
    elif convention.offsets:
        cases[has_offset] = with_offset
        cases[has_clock] = refuse(f"has no UTC offset, and other times have one. {NAME_THE_ZONE}")
    else:
        cases[has_offset] = refuse(f"has a UTC offset, and other times have none. {NAME_THE_ZONE}")
    whens = " ".join(f"WHEN {condition} THEN {value}" for condition, value in cases.items())
    misfit = "has no certain order of day and month. Set data.spelling.dates to day-first or month-first"
    if order != "auto":
        misfit = f"is not a {order} date. Correct it, or change data.spelling.dates"
    return [
        *([] if zone or convention.offsets else [usual]),
        f"CASE {whens} ELSE {without_offset} END",
        f"CASE WHEN regexp_matches({text}, '^{DAY_OR_MONTH_FIRST}') THEN {refuse(misfit)} END",
    ]


def _wall_clock(text: str, order: DateOrder) -> str:
    formats = [day + clock for day in _DAYS + _ORDERED_DAYS[order] for clock in _CLOCKS]
    # Without a year of four digits, DuckDB would read 01/02/03 as a day in the year 1, and 201911 as a day.
    full = rf"regexp_matches({text}, '(^|\D)[12]\d{{3}}(\d{{4}})?(\D|$)')"
    time = f"""CASE WHEN regexp_full_match({text}, '{_ISO}') THEN try_cast({text} AS TIMESTAMP)
        WHEN {full} THEN try_strptime({text}, {listed(formats)})::TIMESTAMP END"""
    return f"list_filter([{time}], lambda time: year(time) BETWEEN 1000 AND 2999)[1]"
