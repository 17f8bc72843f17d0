"""Delimited text files as DuckDB queries, with the dialect and the types stated rather than guessed."""

import csv
import gzip
import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Literal

import duckdb

from fedsim.errors import FedsimError

# A `reading` is a number that may be junk: it becomes NULL. Junk in any other type is an error.
ColumnType = Literal["text", "integer", "number", "reading", "time"]

MISSING_SPELLINGS = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 20
_BAD_CELL = "bad cell"
_FIXES: dict[ColumnType, str] = {
    "integer": "is not a whole number. Correct it",
    "number": "is not a number. Correct it",
    "time": "is not an unambiguous date. Write dates as 2008-12-31 23:59:00",
}


def quoted(text: object) -> str:
    """A string literal for a query."""
    return "'" + str(text).replace("'", "''") + "'"


def find_table(folder: Path, name: str, suffixes: Collection[str] = (".csv", ".csv.gz")) -> Path | None:
    wanted = {f"{name}{suffix}".lower() for suffix in suffixes}
    return min((path for path in folder.iterdir() if path.name.lower() in wanted), default=None)


def _open_text(path: Path) -> IO[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="")


@dataclass(frozen=True)
class _Header:
    lines_above: int
    delimiter: str
    names: list[str]


def _read_header(path: Path, required: Collection[str]) -> _Header:
    try:
        with _open_text(path) as file:
            lines = list(islice(iter(lambda: file.readline(100_000), ""), _HEADER_WITHIN_LINES))
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise FedsimError(f"{path} is cut short or is not gzip. Copy or download it again.") from None
    if not lines:
        raise FedsimError(f"{path} is empty. Copy or download it again.")
    candidates = (
        _Header(
            number,
            delimiter,
            [name.strip().lower() for name in next(csv.reader([line], delimiter=delimiter))],
        )
        for number, line in enumerate(lines)
        for delimiter in _DELIMITERS
    )
    header = max(candidates, key=lambda candidate: len(set(required) & set(candidate.names)))
    place = f"{path}, line {header.lines_above + 1}"
    if missing := [name for name in required if name not in header.names]:
        raise FedsimError(
            f"{place}: no column {', '.join(missing)}. Use the table with its header, as UTF-8."
        )
    if repeated := [name for name in required if header.names.count(name) > 1]:
        raise FedsimError(f"{place}: two columns are named {repeated[0]}. Keep one.")
    return header


def _typed(cell: str, kind: ColumnType, decimal_comma: bool) -> str:
    if kind == "text":
        return f"nullif(trim({cell}), '')"
    if kind == "time":
        # DuckDB would read 01/02/03 as a day in the year 1.
        return (
            f"CASE WHEN try_cast({cell} AS TIMESTAMP) >= '1000-01-01' THEN try_cast({cell} AS TIMESTAMP) END"
        )
    pointed = f"replace({cell}, ',', '.')" if decimal_comma else cell
    number = f"try_cast({pointed} AS DOUBLE)"
    return (
        f"CASE WHEN {number} % 1 = 0 THEN try_cast({number} AS BIGINT) END" if kind == "integer" else number
    )


def scan(
    path: Path, columns: Mapping[str, ColumnType], only: tuple[str, Collection[int]] | None = None
) -> str:
    """A subquery for the named columns of a file, without its blank rows.

    `only` names a column and the numbers it must hold; other rows are passed over before they are parsed.
    """
    header = _read_header(path, columns)
    cells = {name: f"c{header.names.index(name)}" for name in columns}
    selected = []
    for name, kind in columns.items():
        typed = _typed(cells[name], kind, header.delimiter != ",")
        if kind in _FIXES:
            complaint = f"{quoted(chr(31).join([_BAD_CELL, str(path), name, kind, '']))} || {cells[name]}"
            typed = f"CASE WHEN trim({cells[name]}) <> '' THEN coalesce({typed}, error({complaint})) END"
        selected.append(f'{typed} AS "{name}"')
    wanted = f"coalesce({', '.join(cells.values())}) IS NOT NULL"
    if only:
        wanted = f"try_cast({cells[only[0]]} AS INTEGER) IN ({', '.join(map(str, only[1]))})"
    layout = ", ".join(f"'c{index}': 'VARCHAR'" for index in range(len(header.names)))
    literal_path = re.sub(r"([*?\[])", r"[\1]", str(path))  # DuckDB takes a pattern
    return f"""(SELECT {", ".join(selected)} FROM read_csv({quoted(literal_path)}, auto_detect = false,
        header = true, skip = {header.lines_above}, delim = {quoted(header.delimiter)}, quote = '"', escape = '"',
        compression = '{"gzip" if path.suffix.lower() == ".gz" else "none"}', hive_partitioning = false,
        nullstr = [{", ".join(map(quoted, MISSING_SPELLINGS))}], columns = {{{layout}}}) WHERE {wanted})"""


def _bad_cell_message(path: Path, column: str, kind: ColumnType, cell: str) -> str:
    header = _read_header(path, [column])
    position = header.names.index(column)
    with _open_text(path) as file:
        rows = csv.reader(file, delimiter=header.delimiter)
        line = next((rows.line_num for row in rows if row[position : position + 1] == [cell]), "?")
    return f"{path}, line {line}, column {column}: {cell!r:.60} {_FIXES[kind]}."


@contextmanager
def explaining_errors() -> Iterator[None]:
    """Turns DuckDB's complaints about a file into one line."""
    try:
        yield
    except (duckdb.InvalidInputException, duckdb.IOException) as error:
        text = str(error)
        if cell := re.search(f"{_BAD_CELL}\x1f(.*?)\x1f(.*?)\x1f(.*?)\x1f(.*)", text):
            kind = next(kind for kind in _FIXES if kind == cell[3])
            raise FedsimError(_bad_cell_message(Path(cell[1]), cell[2], kind, cell[4])) from None
        if archive := re.search(r"GZIP stream: (.*)", text):
            raise FedsimError(f"{archive[1]} is cut short or damaged. Copy or download it again.") from None
        file, line = re.search(r"^\s*file = (.*)$", text, re.MULTILINE), re.search(r"on Line: (\d+)", text)
        if file is None:
            raise FedsimError(f"The data could not be read: {text.splitlines()[0]}") from None
        if widths := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
            cause = f"{widths[2]} cells where the header has {widths[1]}, so the file is cut short or damaged"
        elif "unicode" in text.lower():
            cause = "the text is not UTF-8"
        else:
            cause = "a quote is left open or the line endings are mixed, so the file is cut short or damaged"
        place = f"{file[1]}, line {line[1]}" if line else file[1]
        raise FedsimError(f"{place}: {cause}. Copy it again, or save it as UTF-8 CSV.") from None


def require_keys(database: duckdb.DuckDBPyConnection, table: str, path: Path, key: str, *filled: str) -> None:
    """Refuses a table in which a key repeats, or in which the key or one of the other columns is empty."""
    if twice := database.execute(
        f'SELECT "{key}" FROM {table} GROUP BY ALL HAVING count(*) > 1 ORDER BY 1'
    ).fetchone():
        raise FedsimError(f"{path}: {key} {twice[0]} has more than one row. Keep one.")
    for column in (key, *filled):
        if empty := database.execute(
            f'SELECT "{key}" FROM {table} WHERE "{column}" IS NULL ORDER BY 1'
        ).fetchone():
            row = "a row" if column == key else f"{key} {empty[0]}"
            raise FedsimError(f"{path}: {row} has no {column}. Fill it in or remove the row.")
