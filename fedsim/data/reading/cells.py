"""SQL that reads a cell's text as a number, a time or a code, and complains about what it cannot read."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal

from fedsim.core.settings import Settings

# `verbatim` is only trimmed. A `reading` is a number that may be junk, which becomes NULL.
CellType = Literal["verbatim", "text", "integer", "number", "reading", "time"]

COMPLAINT_MARK = "\x1f"
_NO_TEXT = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n")
MISSING_SPELLINGS = (*_NO_TEXT, "none", "n.a.", "missing", "unknown", ".", "-", "--", "\N{EN DASH}", "?")

_DAYS = ["%Y%m%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d%b%Y"]
_DAYS += ["%b %d, %Y", "%B %d, %Y", "%b %d %Y"]
_ORDERED_DAYS = {"day-first": ["%d/%m/%Y", "%d-%m-%Y"], "month-first": ["%m/%d/%Y", "%m-%d-%Y"], "auto": []}
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_DAY_OR_MONTH_FIRST = r"(\d\d?)[/-](\d\d?)[/-]\d{4}"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}"


class Spelling(Settings):
    """How the files write numbers and dates. `auto` goes by what a file shows, and stops where in doubt."""

    decimal: Literal["auto", "point", "comma"] = "auto"
    dates: Literal["auto", "day-first", "month-first"] = "auto"

    def as_shown_by(self, numbers: Iterable[str], dates: Iterable[str]) -> "Spelling":
        """Settles what is `auto`, where the cells allow one reading only."""
        marks = {
            "point" if match[1] == "." else "comma"
            for cell in numbers
            if (match := re.fullmatch(r"[-+]?(?:[\d.,]*\d)?([.,])\d+", cell))
            and not re.fullmatch(rf"{_THOUSANDS}(\{match[1]}\d{{3}})+", cell)
        }
        orders = {
            order
            for cell in dates
            if (match := re.match(_DAY_OR_MONTH_FIRST, cell))
            for order, day in (("day-first", match[1]), ("month-first", match[2]))
            if int(day) > 12
        }
        shown = {"decimal": marks, "dates": orders}
        settled = {key: shown[key].pop() for key, value in self if value == "auto" and len(shown[key]) == 1}
        return self.model_copy(update=settled)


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
    """Spreadsheets and pandas write the id or category 7 as 7.0."""
    return rf"regexp_replace({text}, '^(-?\d+)[.,]0$', '\1')"


def is_missing(text: str) -> str:
    return f"coalesce(lower({text}) IN {listed(MISSING_SPELLINGS)}, true)"


def complaint(path: Path, column: str, text: str, fault: str) -> str:
    """An expression that stops the query. `faults` turns it into a message with the line."""
    return f"error({quoted(COMPLAINT_MARK.join(['', str(path), column, fault, '']))} || {text})"


def typed(cell: str, kind: CellType, spelling: Spelling, delimiter: str | None, path: Path, name: str) -> str:
    """Each expression tries the usual form first, since a file may have hundreds of millions of cells."""
    text = f"trim({cell})"

    def refuse(fault: str) -> str:
        return complaint(path, name, text, fault)

    either = refuse("may hold a decimal or a thousands mark. Set data.spelling.decimal to point or comma")
    number = _number(cell, text, spelling, delimiter, either)
    if kind == "verbatim":
        readings = [f"CASE WHEN contains({cell}, ' ') THEN {text} ELSE {cell} END"]
    elif kind == "text":
        readings = [f"CASE WHEN lower({text}) NOT IN {listed(_NO_TEXT)} THEN nfc_normalize({text}) END"]
    elif kind == "reading":
        readings = [number]
    elif kind == "number":
        readings = [number, _unless_missing(text, refuse("is not a number. Correct it"))]
    elif kind == "integer":
        readings = [
            f"CASE WHEN NOT contains({cell}, '.') THEN try_cast({cell} AS BIGINT) END",
            f"CASE WHEN {number} % 1 = 0 THEN try_cast({number} AS BIGINT) END",
            _unless_missing(text, refuse("is not a whole number. Correct it")),
        ]
    else:
        readings = _times(cell, text, spelling, refuse)
    # Outside a CASE, DuckDB computes what the fallbacks have in common for every cell.
    return f"CASE WHEN {cell} IS NOT NULL THEN coalesce({', '.join(readings)}) END"


def _unless_missing(text: str, refusal: str) -> str:
    return f"CASE WHEN NOT {is_missing(text)} THEN {refusal} END"


def _times(cell: str, text: str, spelling: Spelling, refuse: Callable[[str], str]) -> list[str]:
    formats = [day + clock for day in _DAYS + _ORDERED_DAYS[spelling.dates] for clock in _CLOCKS]
    iso, spelled = f"try_cast({text} AS TIMESTAMP)", f"try_strptime({text}, {listed(formats)})"
    either = "has no certain order of day and month. Set data.spelling.dates to day-first or month-first"
    return [
        f"""CASE WHEN strlen({cell}) = 19 AND {cell} BETWEEN '19' AND '23'
            THEN try_cast({cell} AS TIMESTAMP) END""",
        # DuckDB would read 01/02/03 as a day in the year 1.
        *(
            f"CASE WHEN {time} BETWEEN '1000-01-01' AND '3000-01-01' THEN {time} END"
            for time in (iso, spelled)
        ),
        f"""CASE WHEN {spelling.dates == "auto"} AND regexp_matches({text}, '^{_DAY_OR_MONTH_FIRST}')
            THEN {refuse(either)} END""",
        _unless_missing(text, refuse("is not a full date. Write dates as 2008-12-31 or 2008-12-31 23:59")),
    ]


def _number(cell: str, text: str, spelling: Spelling, delimiter: str | None, refusal: str) -> str:
    """Only a number such as 1,234 depends on the spelling; 1,5 and 1.5 are the same in any file."""
    bare = f"replace({text}, '\N{MINUS SIGN}', '-')"
    spaces = "[ ''\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"

    def cast(digits: str) -> str:
        return f"try_cast(replace({digits}, ',', '.') AS DOUBLE)"

    if spelling.decimal == "auto":
        mark = "[.,]" if delimiter == ";" else ","
        doubtful = rf"WHEN regexp_full_match({bare}, '{_THOUSANDS}{mark}\d{{3}}') THEN {refusal}"
    else:
        mark, doubtful = "," if spelling.decimal == "point" else "[.]", ""
        spaces = f"{spaces}|{mark}"
    ungrouped = f"regexp_replace({bare}, '{spaces}', '', 'g')"
    decimal = {"point": "[.]", "comma": ",", "auto": "[.,]"}[spelling.decimal]
    grouped = rf"regexp_full_match({bare}, '{_THOUSANDS}(({spaces})\d{{3}})+({decimal}\d+)?')"
    careful = f"CASE {doubtful} WHEN {grouped} THEN {cast(ungrouped)} ELSE {cast(bare)} END"
    finite = f"CASE WHEN isfinite({careful}) THEN {careful} END"
    # Where a point can only be a decimal mark, a cell that starts like a number needs no care.
    usual = f"CASE WHEN {cell} BETWEEN '0' AND ':' THEN try_cast({cell} AS DOUBLE) END"
    return f"coalesce({usual}, {finite})" if mark == "," else finite
