"""What a section of the report is made of, beside paragraphs of plain text."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedsim.report.canvas import Canvas


@dataclass(frozen=True)
class Figure:
    name: str  # of the saved file
    caption: str
    canvas: Canvas


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]  # a cell's second line is its interval, and its third its spread
    text_columns: int = 1
    folded: bool = False


@dataclass(frozen=True)
class Command:
    line: str


Block = str | Figure | Table | Command
