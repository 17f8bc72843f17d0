"""Turns DuckDB's complaints about a file into one line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import duckdb

from fedsim.core.errors import FedsimError
from fedsim.data.reading.cells import COMPLAINT_MARK
from fedsim.data.reading.header import damaged, read_layout

_ROWS_SEARCHED = 2_000_000  # further down, the message comes without a line rather than minutes later


@contextmanager
def explaining_errors(scratch: str) -> Iterator[None]:
    """A fault in a tidied copy under `scratch` is reported in its original."""
    try:
        yield
    except (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException) as error:
        raise _explained(str(error).replace(scratch, "")) from None


def _explained(text: str) -> FedsimError:
    if text.count(COMPLAINT_MARK) >= 4:
        path, column, fault, cell = text.split(COMPLAINT_MARK, 4)[1:]
        return FedsimError(f"{_place(Path(path), column, cell)}, column {column}: {cell!r:.60} {fault}.")
    if archive := re.search(r"GZIP stream: (.*)", text):
        return damaged(archive[1])
    file, line = re.search(r"^\s*file = (.*)$", text, re.MULTILINE), re.search(r"on Line: (\d+)", text)
    if file is None:
        return FedsimError(f"The data could not be read: {text.splitlines()[0]}. Copy it again.")
    if widths := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
        cause = f"{widths[2]} cells where the header has {widths[1]}, so the file is cut short or damaged"
    elif "unicode" in text.lower():
        cause = "the text is not UTF-8"
    else:
        cause = "a quote is left open or the line endings are mixed, so the file is cut short or damaged"
    place = f"{file[1]}, line {line[1]}" if line else file[1]
    return FedsimError(f"{place}: {cause}. Copy it again, or save it as UTF-8 CSV.")


def _place(path: Path, column: str, cell: str) -> str:
    layout = read_layout(path, [column])
    position = layout.position(column)
    for place, row in islice(layout.rows(), _ROWS_SEARCHED):
        if len(row) > position and row[position].strip() == cell:
            return f"{path}, {place}"
    return str(path)
