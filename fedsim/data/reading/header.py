"""A table's layout: where its header is, what separates its cells, and which column a name means."""

import codecs
import csv
import gzip
import re
import shutil
import unicodedata
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING

from fedsim.core.errors import FedsimError
from fedsim.core.settings import plain_spelling
from fedsim.data.reading.session import current_session

if TYPE_CHECKING:
    import pyarrow as pa

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls")
NOT_UTF8 = "the text is not UTF-8. Save it as UTF-8, or for source tables set data.encoding, such as cp1252"
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 20
_LONGEST_HEADER = 100_000
_LARGEST_EDITED_BY_HAND = 50_000_000  # bytes


@dataclass(frozen=True)
class Saved:
    """What a scenario says about how its tables were saved."""

    encoding: str = "utf-8"
    sheet: str | None = None
    columns: tuple[str, ...] = ()  # for a table without a header

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def damaged(path: Path | str) -> FedsimError:
    return FedsimError(f"{path} is cut short or damaged. Copy or download it again.")


@contextmanager
def noticing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise damaged(path) from None


@contextmanager
def _open_text(path: Path, saved: Saved) -> Iterator[IO[str]]:
    opener = gzip.open if is_gzip(path) else open
    # DuckDB finds the bytes that are not UTF-8, and knows their line.
    encoding, errors = ("utf-8-sig", "replace") if saved.is_utf8 else (saved.encoding, "strict")
    try:
        with noticing_damage(path), opener(path, "rt", encoding=encoding, errors=errors, newline="") as file:
            yield file
    except UnicodeError:
        raise FedsimError(f"{path} is not {encoding} text. Change data.encoding.") from None
    except csv.Error:
        raise FedsimError(f"{path}: a quote is left open, or this is not text. Save it as CSV.") from None


def _parquet_batches(path: Path, positions: Collection[int], size: int) -> Iterator["pa.RecordBatch"]:
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, page_checksum_verification=True) as file:
            names = file.schema_arrow.names
            yield from file.iter_batches(size, columns=[names[position] for position in positions])
    except (ArrowException, OSError):
        raise damaged(path) from None


def _plain(name: str) -> str:
    return plain_spelling(unicodedata.normalize("NFC", name))


@dataclass(frozen=True)
class Layout:
    path: Path
    names: list[str]  # as the file spells them
    delimiter: str | None = None  # None for Parquet and workbooks
    lines_above: int = 0
    has_header: bool = True
    saved: Saved = field(default_factory=Saved)
    types: Sequence["pa.DataType"] = ()  # Parquet's
    grid: Sequence[Sequence[str]] | None = None  # a sheet's cells as text, from its first row on

    @cached_property
    def _plain_names(self) -> list[str]:
        return [_plain(name) for name in self.names]

    @property
    def lines_before_rows(self) -> int:
        return self.lines_above + self.has_header

    @property
    def _place(self) -> str:
        return f"{self.path}, line {self.lines_above + 1}" if self.delimiter else str(self.path)

    @property
    def looks_undecoded(self) -> bool:
        return self.saved.is_utf8 and bool(re.search("[\0\N{REPLACEMENT CHARACTER}]", "".join(self.names)))

    def has(self, name: str) -> bool:
        return _plain(name) in self._plain_names

    def position(self, name: str) -> int:
        """The column of exactly that name, or else the only one that is spelled like it."""
        alike = [index for index, plain in enumerate(self._plain_names) if plain == _plain(name)]
        found = [index for index in alike if self.names[index] == name] or alike
        if len(found) > 1:
            spellings = {self.names[index] for index in found}
            fix = f"Name one of {', '.join(sorted(spellings))} exactly" if len(spellings) > 1 else "Keep one"
            raise FedsimError(f"{self._place}: two columns are named {name}. {fix}.")
        return found[0]

    def stores_numbers(self, position: int) -> bool:
        """Whether the column's text is of our own making."""
        return bool(self.types) and not re.search("string|binary", str(self.types[position]))

    def require(self, names: Collection[str]) -> None:
        missing = [name for name in dict.fromkeys(names) if not self.has(name)]
        if not missing:
            return
        if self.looks_undecoded:
            raise FedsimError(f"{self._place}: no column {missing[0]}, and {NOT_UTF8}.")
        wanted = set(map(_plain, names))
        others = [name for name in self.names if _plain(name) not in wanted]
        if len(missing) == len(set(names)) and self.has_header:
            fix = "Use the table with its header, or for source tables list its columns in data.columns."
        elif near := [name for name in others if _is_slip(name, missing[0])]:
            fix = f"Is it spelled '{near[0]}'? Rename it."
        else:
            fix = "Add it, or correct its name."
        raise FedsimError(f"{self._place}: no column {', '.join(missing)}. {fix}")

    def tidied(self, scratch: Path) -> Path:
        """The file, or a copy that DuckDB reads rightly, whose path is `scratch` followed by the file's own.

        A copy is UTF-8 and keeps the lines' numbers. It lacks mixed line ends, blank rows of the wrong width,
        and quotes in a title, which would swallow rows.
        """
        copy = scratch.joinpath(*self.path.absolute().parts[1:])
        if copy.exists():
            return copy
        path = self.path
        with _open_text(path, self.saved) as file:
            title = "".join(islice(file, self.lines_above))
            if '"' in title or not self.saved.is_utf8:
                path = copy
                copy.parent.mkdir(parents=True, exist_ok=True)
                with copy.open("w", encoding="utf-8", newline="") as out:
                    out.write(title.replace('"', ""))
                    shutil.copyfileobj(file, out)
        if (is_gzip(path) and path != copy) or path.stat().st_size > _LARGEST_EDITED_BY_HAND:
            return path
        content = path.read_bytes()
        uniform = content.replace(b"\r\n", b"\n")
        tidy, blank_rows = re.subn(rb"\n[ \t,;|]+(?=\n|\Z)", b"\n", uniform)
        if not blank_rows and content.count(b"\r\n") in (0, uniform.count(b"\n")):
            return path
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(tidy)
        return copy

    def rows(self) -> Iterator[tuple[str, list[str]]]:
        """Each row below the header, with its place. Slow: for samples and for locating a fault."""
        skipped = self.lines_before_rows
        if self.grid is not None:
            for number, cells in enumerate(self.grid[skipped:], skipped + 1):
                yield f"row {number}", list(cells)
        elif self.delimiter is None:
            batches = _parquet_batches(self.path, range(len(self.names)), 1_000)
            records = (record for batch in batches for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield f"row {number}", ["" if cell is None else str(cell) for cell in record.values()]
        else:
            with _open_text(self.path, self.saved) as file:
                reader = csv.reader(islice(file, skipped, None), delimiter=self.delimiter)
                for row in reader:
                    yield f"line {skipped + reader.line_num}", row

    def sample(self, positions: Collection[int], count: int) -> dict[int, set[str]]:
        """The different cells in the first rows of some columns."""
        columns: dict[int, Iterable[object]] = dict.fromkeys(positions, ())
        if positions and self.types:
            for batch in islice(_parquet_batches(self.path, positions, count), 1):
                stored = zip(positions, batch.columns, strict=False)
                columns = {position: cells.drop_null().unique().to_pylist() for position, cells in stored}
        elif positions:
            rows = [row for _, row in islice(self.rows(), count) if len(row) == len(self.names)]
            columns = {position: {row[position] for row in rows} for position in positions}
        return {position: {str(cell).strip() for cell in cells} for position, cells in columns.items()}

    def verify_parquet(self) -> None:
        for _ in _parquet_batches(self.path, range(len(self.names)), 65_536):
            pass


def _is_slip(found: str, wanted: str) -> bool:
    """Whether a letter was dropped, doubled or swapped. Names that are only alike, such as height and weight
    or PaO2 and PaCO2, mean different things."""
    short, long = sorted((re.sub(r"[\W_]", "", name.lower()) for name in (found, wanted)), key=len)
    if short == long:
        return True
    inner = range(1, len(long))
    slips = {long[:at] + long[at + 1 :] for at in inner}
    slips |= {long[:at] + long[at + 1 : at + 2] + long[at] + long[at + 2 :] for at in inner}
    return len(long) >= 5 and long.isalpha() and short in slips


def read_layout(path: Path, expected: Collection[str], saved: Saved | None = None) -> Layout:
    """The header is the line, among the first few, that names the most of the expected columns."""
    saved = saved or Saved()
    if path.suffix.lower() == ".parquet":
        layout = _parquet_layout(path, saved)
    elif path.suffix.lower() in WORKBOOKS:
        layout = _workbook_layout(path, expected, saved)
    else:
        with _open_text(path, saved) as file:
            lines = islice(iter(lambda: file.readline(_LONGEST_HEADER), ""), _HEADER_WITHIN_LINES)
            candidates = [
                Layout(path, _names(next(csv.reader([line], delimiter=mark))), mark, number, saved=saved)
                for number, line in enumerate(lines)
                for mark in _DELIMITERS
            ]
        layout = _best(path, candidates, expected)
    current_session().layouts.setdefault(str(path), layout)
    return layout


def _names(cells: Iterable[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def _best(path: Path, candidates: Sequence[Layout], expected: Collection[str]) -> Layout:
    if not candidates:
        raise FedsimError(f"{path} is empty. Copy or download it again.")
    best = max(candidates, key=lambda layout: sum(map(layout.has, expected)))
    if not any(map(best.has, expected)):  # for the message
        best = max(candidates, key=lambda layout: sum(map(bool, layout.names)))
    stated = best.saved.columns
    if not stated or all(map(best.has, expected)):  # one hospital's file may have the header that others lack
        return best
    first = next((layout.lines_above for layout in candidates if any(layout.names)), 0)
    row = max(
        (layout for layout in candidates if layout.lines_above == first), key=lambda row: len(row.names)
    )
    if len(row.names) != len(stated):
        raise FedsimError(
            f"{row._place}: {len(row.names)} cells where data.columns lists {len(stated)}. List every column."
        )
    return replace(row, names=list(stated), has_header=False)


def _parquet_layout(path: Path, saved: Saved) -> Layout:
    from pyarrow import ArrowException
    from pyarrow.parquet import read_schema

    with path.open("rb") as file:
        try:
            schema = read_schema(file)
        except (ArrowException, OSError):
            raise damaged(path) from None
    # pandas numbers the columns of a table that it read without a header.
    numbered = schema.names == [str(index) for index in range(len(saved.columns))]
    return Layout(path, list(saved.columns) if numbered else _names(schema.names), types=schema.types)


def _workbook_layout(path: Path, expected: Collection[str], saved: Saved) -> Layout:
    from fedsim.data.reading.frames import read_sheets

    layouts = {}
    for sheet, grid in read_sheets(path, saved.sheet).items():
        rows = enumerate(grid[:_HEADER_WITHIN_LINES])
        candidates = [Layout(path, _names(row), None, number, saved=saved, grid=grid) for number, row in rows]
        layouts[sheet] = _best(path, candidates, expected)
    best = max(layouts.values(), key=lambda layout: sum(map(layout.has, expected)))
    matched = [name for name in expected if best.has(name)]
    rivals = [sheet for sheet, layout in layouts.items() if all(map(layout.has, matched))]
    if matched and len(rivals) > 1:
        raise FedsimError(
            f"{path}: the sheets {', '.join(rivals):.200} all have these columns. "
            "Name one in data.sheet, or save each as a file."
        )
    return best
