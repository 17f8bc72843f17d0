"""Turns DuckDB's complaints about a file into one line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import duckdb

from fedsim.core.errors import FedsimError
from fedsim.data.reading.cells import COMPLAINT_MARK
from fedsim.data.reading.header import NOT_UTF8, Layout, damaged, read_layout
from fedsim.data.reading.session import Session, new_session

_ABOUT_THE_DATA = (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException)
_ROWS_SEARCHED = 2_000_000  # further down, the message comes without a line rather than minutes later


@contextmanager
def explaining_errors(scratch: str) -> Iterator[None]:
    """Surrounds all reading of a source. A fault in a copy under `scratch` is reported in its original.

    A damaged file is named before whatever its damage has led to.
    """
    with new_session() as session:
        try:
            yield
        except FedsimError:
            _await_checks(session)
            raise
        except (duckdb.OutOfMemoryException, duckdb.InterruptException):
            raise
        except duckdb.Error as error:
            _await_checks(session)
            if COMPLAINT_MARK not in str(error):
                for layout in session.layouts.values():
                    if layout.types:
                        layout.verify_parquet()  # DuckDB does not say which file it was reading
            if not isinstance(error, _ABOUT_THE_DATA):
                raise
            raise _explained(str(error).replace(scratch, ""), session) from None
        _await_checks(session)


def _await_checks(session: Session) -> None:
    for check in session.checks.values():
        check.result()


def _explained(text: str, session: Session) -> FedsimError:
    if text.count(COMPLAINT_MARK) >= 4:
        path, column, fault, cell = text.split(COMPLAINT_MARK, 4)[1:]
        layout = session.layouts.get(path) or read_layout(Path(path), [column])
        return FedsimError(f"{_place(layout, column, cell)}, column {column}: {cell!r:.60} {fault}.")
    if archive := re.search(r"GZIP stream: (.*)", text):
        return damaged(archive[1])
    file, line = re.search(r"^\s*file = (.*)$", text, re.MULTILINE), re.search(r"on Line: (\d+)", text)
    if file is None:
        return FedsimError(f"The data could not be read: {text.splitlines()[0]}. Copy it again.")
    place = f"{file[1]}, line {line[1]}" if line else file[1]
    if widths := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
        cause = f"{widths[2]} cells where the header has {widths[1]}, so the file is cut short or damaged"
    elif "unicode" in text.lower():
        return FedsimError(f"{place}: {NOT_UTF8}.")
    else:
        cause = "a quote is left open or the line endings are mixed, so the file is cut short or damaged"
    return FedsimError(f"{place}: {cause}. Copy it again, or save it as UTF-8 CSV.")


def _place(layout: Layout, column: str, cell: str) -> str:
    if not layout.has(column):  # it is on another sheet
        return str(layout.path)
    path, position = layout.path, layout.position(column)
    for place, row in islice(layout.rows(), _ROWS_SEARCHED):
        if len(row) > position and row[position].strip() == cell:
            return f"{path}, {place}"
    return str(path)
