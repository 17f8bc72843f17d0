"""SVG, drawn directly, which is quick and keeps every label as text."""

import math
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

FULL_WIDTH, HALF_WIDTH = 960, 470
INK, MUTED, GRID, PALE = "#1c2430", "#5b6675", "#e1e5ea", "#f3f4f6"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#1c2430", "#8c8c8c")
BLUE, RED = PALETTE[:2]
_LETTER_WIDTH, _LONGEST_LABEL = 6.9, 40


def label(name: str) -> str:
    """Shortened in the middle, since variants of an arm differ at their ends."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}"


def room_for(names: Iterable[str]) -> float:
    """The width of the longest label, with a margin."""
    widths = (sum(1.3 if letter.isupper() else 1 for letter in label(name)) for name in names)
    return _LETTER_WIDTH * max(widths, default=0) + 12


def tint(colour: str, strength: float) -> str:
    """From white at 0 to the colour at 1."""
    channels = (round(255 + (full - 255) * min(max(strength, 0), 1)) for full in bytes.fromhex(colour[1:]))
    return f"#{bytes(channels).hex()}"


@dataclass(frozen=True)
class Scale:
    """Maps values to pixels."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float) -> "Scale":
        known = [value for value in values if math.isfinite(value)] or [0, 1]
        margin = max(0.06 * (max(known) - min(known)), 0.005)
        return cls(min(known) - margin, max(known) + margin, start, end)

    def __call__(self, value: float) -> float:
        return self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start)

    def ticks(self) -> dict[str, float]:
        """Round values, by their text."""
        rough = (self.high - self.low) / max(5, abs(self.end - self.start) / 50)
        power = 10 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        values = step * np.arange(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return {f"{value:z,.{max(0, -math.floor(math.log10(step) + 1e-9))}f}": value for value in values}


class Canvas:
    """Text and attributes are escaped as the tree is written, so a name can never become markup."""

    def __init__(self, width: float, height: float) -> None:
        self.width, self.height = width, height
        self._shapes: list[ElementTree.Element] = []

    def add(self, tag: str, tooltip: str = "", /, **attributes: str | float) -> ElementTree.Element:
        self._shapes.append(shape := _element(tag, **attributes))
        if tooltip:
            ElementTree.SubElement(shape, "title").text = " ".join(map(label, tooltip.split()))
        return shape

    def line(
        self, x1: float, y1: float, x2: float, y2: float, stroke: str = GRID, **style: str | float
    ) -> None:
        self.add("line", "", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **style)

    def text(
        self, x: float, y: float, words: str, anchor: str = "start", turn: int = 0, **style: str | float
    ) -> None:
        """`y` is the middle of the line."""
        if turn:
            style["transform"] = f"rotate({turn} {x:.1f} {y:.1f})"
        self.add("text", "", x=x, y=y + 4, text_anchor=anchor, **style).text = words

    def svg(self, description: str, footnote: str) -> str:
        lines = textwrap.wrap(footnote, int(self.width / 5.6))
        height = self.height + 6 + 13 * len(lines)
        root = _element(
            "svg",
            xmlns="http://www.w3.org/2000/svg",
            viewBox=f"0 0 {self.width:.0f} {height:.0f}",
            width=round(self.width),
            height=round(height),
            role="img",
            aria_label=description,
            font_family="Helvetica, Arial, 'Liberation Sans', sans-serif",
            font_size=12,
            fill=INK,
        )
        root.extend([_element("rect", width="100%", height="100%", fill="white"), *self._shapes])
        for index, line in enumerate(lines):
            root.append(_element("text", x=2, y=self.height + 14 + 13 * index, font_size=10, fill=MUTED))
            root[-1].text = line
        return ElementTree.tostring(root, encoding="unicode")


def _element(tag: str, **attributes: str | float) -> ElementTree.Element:
    texts = {
        name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 1):g}"
        for name, value in attributes.items()
    }
    return ElementTree.Element(tag, texts)
