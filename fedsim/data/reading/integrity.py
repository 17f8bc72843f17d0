"""Damage that DuckDB reads past: an archive that fails its checksum, and quotes that swallow rows."""

import csv
import gzip
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from threading import Event

from fedsim.core.errors import FedsimError
from fedsim.data.reading.header import Layout, is_gzip, noticing_damage

_BLOCK = 1 << 22


def whole_rows(layout: Layout) -> Iterator[tuple[str, list[str]]]:
    """A layout's rows without the blank ones, for a reader that parses a small file itlayout."""
    if layout.delimiter is not None:
        verify_text(layout, layout.path, Event())
    for place, cells in layout.rows():
        if not "".join(cells).strip():
            continue
        if len(cells) != len(layout.names):
            raise FedsimError(
                f"{layout.path}, {place}: {len(cells)} cells where the header has {len(layout.names)}, "
                "so the file is cut short or damaged. Copy it again."
            )
        yield place, cells


def verify_text(layout: Layout, path: Path, ended: Event) -> None:
    """Reads `path`, which is the layout's file or its tidied copy, to its end."""
    opener = gzip.open if is_gzip(path) and path == layout.path else open
    lines_read, last_line = 0, b""
    with noticing_damage(layout.path), opener(path, "rb") as file:
        while not ended.is_set() and (block := file.read(_BLOCK) + file.readline(_BLOCK)):
            text = last_line + block
            for index, line, following in _lines_with_an_odd_quote(text):
                if _swallows_a_row(line, following, layout):
                    raise FedsimError(
                        f"{layout.path}, line {lines_read + index + 1}: a quote opens here and is not closed "
                        "on this line, so the rows below would be read as one cell. Remove the quote."
                    )
            start = text.rfind(b"\n", 0, -1) + 1
            lines_read, last_line = lines_read + text.count(b"\n", 0, start), text[start:][-_BLOCK:]


def _lines_with_an_odd_quote(text: bytes) -> Iterator[tuple[int, str, str]]:
    """Each with its index, and with the next line that is not blank."""
    if b'"' not in text:
        return
    # Without its other bytes, and without pairs of quotes, an ordinary line is empty.
    skeleton = text.translate(None, bytes(set(range(256)) - set(b'"\n'))).replace(b'""', b"")
    if b'"' not in skeleton:
        return
    lines = zip(text.split(b"\n"), skeleton.split(b"\n"), strict=True)
    filled = ((index, line, odd) for index, (line, odd) in enumerate(lines) if line.strip())
    for (index, line, odd), (_, following, _) in pairwise(filled):
        if odd:
            yield index, line.decode(errors="replace"), following.decode(errors="replace")


def _swallows_a_row(line: str, following: str, layout: Layout) -> bool:
    """A note may span lines. It is a stray quote if this line and the next each look like a whole row."""
    mark = layout.delimiter or ","
    opened = re.fullmatch(
        rf'((?:(?:"(?:[^"]|"")*+"|[^"{mark}][^{mark}]*+|)[{mark}])*+) ?"((?:[^"]|"")*+)', line
    )
    if opened is None:
        return False
    try:
        (row,) = csv.reader([opened[1] + opened[2].replace('"', "")], delimiter=mark)
        readings = [following.split(mark), *csv.reader([following], delimiter=mark)]
    except csv.Error:
        return False  # DuckDB refuses it
    figures = [position for position, cell in enumerate(row) if re.search(r"\d", cell)]
    return any(
        len(row) == len(below) == len(layout.names)
        and 2 * sum(bool(re.search(r"\d|^\s*$", below[position])) for position in figures) >= len(figures)
        for below in readings
    )
