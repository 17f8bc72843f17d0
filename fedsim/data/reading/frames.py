"""Tables whose cells come as Python values: a workbook's sheets, and DataFrames."""

import datetime
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from fedsim.core.errors import FedsimError
from fedsim.core.settings import find_spelling, not_one_of
from fedsim.core.signals import unwinding_on_signals
from fedsim.data.reading.cells import FIRST_GROUP

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from python_calamine import CalamineSheet

# Several DataFrames stand for the files of a folder, by their names.
Data: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | Mapping[str, pd.DataFrame]"

_LIKE_THOUSANDS = re.compile(rf"{FIRST_GROUP}\.\d{{3}}")
_EXACT_DIGITS = 1e15  # a spreadsheet rounds longer numbers


def cell_text(value: object) -> str:
    """Text that is read back as this value, whatever the column's other cells hold."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds() / 3600
    if not isinstance(value, float):
        return str(value)
    if abs(value) >= _EXACT_DIGITS:
        return f"{value:.16e}"
    text = str(float(value)).removesuffix(".0")
    return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text


def read_sheets(path: Path, only: str | None) -> dict[str, list[Sequence[str]]]:
    """The rows of the named sheet, or else of each visible one that is not empty."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
            if only is not None:
                if (named := find_spelling(only, book.sheet_names)) is None:
                    raise FedsimError(f"{path}: {not_one_of('sheet', only, book.sheet_names)}")
                names = [named]
            cells = {name: _unmerged(book.get_sheet_by_name(name, load_merged_cells=True)) for name in names}
    except CalamineError as error:
        raise FedsimError(
            f"{path} cannot be read as a workbook ({error}). Save it again without a password, or as CSV."
        ) from None
    if not any(cells.values()):
        raise FedsimError(f"{path} is empty. Copy or download it again.")
    return {
        name: list(zip(*map(_column_texts, zip(*rows, strict=True)), strict=True))
        for name, rows in cells.items()
        if rows
    }


def _unmerged(sheet: "CalamineSheet") -> list[list[Any]]:
    """A cell that is merged over several rows belongs to each of them."""
    rows = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _column_texts(cells: Sequence[object]) -> list[str]:
    """A sheet does not tell a day from its midnight; the rest of the column does."""
    timed = any(isinstance(cell, datetime.datetime) for cell in cells)
    return [
        f"{cell} 00:00:00" if timed and type(cell) is datetime.date else cell_text(cell) for cell in cells
    ]


def is_in_memory(data: object) -> bool:
    pandas = sys.modules.get("pandas")  # whoever has a DataFrame has imported it
    return isinstance(data, Mapping) or (pandas is not None and isinstance(data, pandas.DataFrame))


@contextmanager
def as_path(data: Data) -> Iterator[str | os.PathLike[str]]:
    """A path as it is. DataFrames are files in a private folder until the block ends."""
    if isinstance(data, str | os.PathLike):
        yield data
        return
    frames = data if isinstance(data, Mapping) else {"DataFrame": data}
    if not frames or not all(
        is_in_memory(frame) and not isinstance(frame, Mapping) for frame in frames.values()
    ):
        raise FedsimError(
            f"data is a {type(data).__name__}. Give a path, a DataFrame, or DataFrames by name."
        )
    with unwinding_on_signals(), tempfile.TemporaryDirectory(prefix="fedsim-") as scratch:
        folder = Path(scratch).resolve()
        paths = [folder / f"{table_name(Path(str(name)))}.parquet" for name in frames]
        if len(set(paths)) < len(paths):
            raise FedsimError(
                f"Two of the DataFrames {', '.join(map(str, frames))} have one name. Rename one."
            )
        for path, frame in zip(paths, frames.values(), strict=True):
            _write(frame, path)
        try:
            yield folder if isinstance(data, Mapping) else paths[0]
        except FedsimError as error:
            message = re.sub(rf"{re.escape(str(folder))}.(.*?)\.parquet", r"\1", str(error))
            raise FedsimError(message.replace(str(folder), "data")) from None


def table_name(path: Path) -> str:
    """A file's name without the endings that give its format."""
    endings = r"(\.(csv|tsv|psv|txt|data?|parquet|xls[xmb]?))?(\.gz)?$"
    return re.sub(endings, "", path.name, count=1, flags=re.IGNORECASE)


def _write(frame: "pd.DataFrame", path: Path) -> None:
    import pyarrow as pa
    from pyarrow.parquet import write_table

    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    columns = [_arrow_column(column) for _, column in frame.items()]
    write_table(pa.table(columns, names=list(map(str, frame.columns))), path)


def _arrow_column(column: "pd.Series") -> "pa.Array":
    import pyarrow as pa

    if column.dtype.name == "category":
        column = column.astype(object)
    if column.dtype.kind != "O" or column.dtype.name in ("str", "string"):
        return pa.array(column)
    # Mixed cells, periods and intervals.
    texts = [None if gap else cell_text(cell) for cell, gap in zip(column, column.isna(), strict=True)]
    return pa.array(texts, pa.string())
