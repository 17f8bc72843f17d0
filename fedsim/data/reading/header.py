"""Where a table's header is, and what separates its cells."""

import csv
import gzip
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO

from fedsim.core.errors import FedsimError
from fedsim.core.settings import not_one_of, plain_spelling

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 20
_LONGEST_HEADER = 100_000
_LARGEST_EDITED_BY_HAND = 50_000_000  # bytes


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def damaged(path: Path | str) -> FedsimError:
    return FedsimError(f"{path} is cut short or damaged. Copy or download it again.")


@contextmanager
def _open_text(path: Path) -> Iterator[IO[str]]:
    opener = gzip.open if is_gzip(path) else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace", newline="") as file:
            yield file
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise damaged(path) from None
    except csv.Error:
        raise FedsimError(f"{path}: a quote is left open, or this is not text. Save it as CSV.") from None


@dataclass(frozen=True)
class Layout:
    path: Path
    names: list[str]  # as the file spells them
    delimiter: str | None = None  # None for Parquet
    lines_above: int = 0

    @cached_property
    def _plain_names(self) -> list[str]:
        return [plain_spelling(name) for name in self.names]

    @property
    def _place(self) -> str:
        return f"{self.path}, line {self.lines_above + 1}" if self.delimiter else str(self.path)

    def has(self, name: str) -> bool:
        return plain_spelling(name) in self._plain_names

    def position(self, name: str) -> int:
        if self._plain_names.count(plain_spelling(name)) > 1:
            raise FedsimError(f"{self._place}: two columns are named {name}. Keep one.")
        return self._plain_names.index(plain_spelling(name))

    def require(self, names: Collection[str]) -> None:
        missing = [name for name in dict.fromkeys(names) if not self.has(name)]
        if not missing:
            return
        fix = "Use the table with its header, saved as UTF-8 CSV."
        if len(missing) < len(set(names)):
            wanted = set(map(plain_spelling, names))
            others = [name for name in self._plain_names if name not in wanted]
            _, near, nearest = not_one_of("column", missing[0], others).partition("Did you mean")
            fix = f"Is it spelled{nearest} Rename it." if near else "Add it, or correct its name."
        raise FedsimError(f"{self._place}: no column {', '.join(missing)}. {fix}")

    def tidied(self, scratch: Path) -> Path:
        """The file, or if it has mixed line ends or blank rows of the wrong width, a copy without them.

        The copy keeps the lines' numbers, and its path is the scratch folder's followed by the file's own.
        """
        if self.delimiter is None or is_gzip(self.path) or self.path.stat().st_size > _LARGEST_EDITED_BY_HAND:
            return self.path
        content = self.path.read_bytes()
        uniform = content.replace(b"\r\n", b"\n")
        tidy, blank_rows = re.subn(rb"\n[ \t,;|]+(?=\n|\Z)", b"\n", uniform)
        if not blank_rows and content.count(b"\r\n") in (0, uniform.count(b"\n")):
            return self.path
        copy = scratch.joinpath(*self.path.absolute().parts[1:])
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(tidy)
        return copy

    def rows(self) -> Iterator[tuple[str, list[str]]]:
        """Each row below the header, with its place. Slow: for samples and for locating a fault."""
        if self.delimiter is None:
            from pyarrow.parquet import ParquetFile

            batches = ParquetFile(self.path).iter_batches(1_000)
            records = (record for batch in batches for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield f"row {number}", ["" if cell is None else str(cell) for cell in record.values()]
            return
        with _open_text(self.path) as file:
            reader = csv.reader(islice(file, self.lines_above + 1, None), delimiter=self.delimiter)
            for row in reader:
                yield f"line {self.lines_above + 1 + reader.line_num}", row


def read_layout(path: Path, expected: Collection[str]) -> Layout:
    """The header is the line, among the first few, that names the most of the expected columns."""
    if path.suffix.lower() == ".parquet":
        from pyarrow import ArrowInvalid
        from pyarrow.parquet import read_schema

        try:
            return Layout(path, read_schema(path).names)
        except ArrowInvalid:
            raise damaged(path) from None
    with _open_text(path) as file:
        lines = islice(iter(lambda: file.readline(_LONGEST_HEADER), ""), _HEADER_WITHIN_LINES)
        candidates = [
            Layout(path, [name.strip() for name in next(csv.reader([line], delimiter=mark))], mark, number)
            for number, line in enumerate(lines)
            for mark in _DELIMITERS
        ]
    if not candidates:
        raise FedsimError(f"{path} is empty. Copy or download it again.")
    return max(candidates, key=lambda layout: sum(map(layout.has, expected)))
