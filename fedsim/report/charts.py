"""The kinds of chart in the report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from fedsim.report.canvas import BLUE, FULL_WIDTH, GRID, MUTED, PALETTE, Canvas, Scale, label, room_for
from fedsim.results.wording import number, span

Points = Sequence[tuple[float, float]]
_ROW, _GAP, _DASHES = 22, 28, ("none", "7 4", "2 3")


@dataclass(frozen=True)
class Dot:
    value: float
    low: float = math.nan
    high: float = math.nan
    colour: str = BLUE


def forest(
    names: Sequence[str],
    panels: Mapping[str, Sequence[Dot]],
    notes: Sequence[str] = (),
    reference: Mapping[str, float] | None = None,
) -> Canvas:
    """A row per name and a panel per score. A dot without an interval is hollow."""
    reference = reference or {}
    left, right, top = room_for(names), FULL_WIDTH - room_for(notes), 26
    bottom, width = top + _ROW * len(names), (right - left) / len(panels)
    canvas, middles = Canvas(FULL_WIDTH, bottom + 22), [top + _ROW * (row + 0.5) for row in range(len(names))]
    for name, y in zip(names, middles, strict=True):
        canvas.text(left - 8, y, label(name), "end")
    for note, y in zip(notes, middles, strict=False):
        canvas.text(right + 4, y, label(note), fill=MUTED)
    for index, (title, dots) in enumerate(panels.items()):
        start, end = left + index * width + _GAP / 2, left + (index + 1) * width - _GAP / 2
        ends = [value for dot in dots for value in (dot.value, dot.low, dot.high)]
        x = Scale.around([*ends, reference.get(title, math.nan)], start, end)
        canvas.text((start + end) / 2, 10, title, "middle", font_weight="bold")
        _vertical_grid(canvas, x, x.ticks(), top, bottom)
        if title in reference:
            canvas.line(x(reference[title]), top, x(reference[title]), bottom, MUTED)
        for name, dot, y in zip(names, dots, middles, strict=True):
            canvas.line(start, y, end, y, stroke_dasharray="1 3")
            if math.isfinite(dot.low):
                canvas.line(x(dot.low), y, x(dot.high), y, dot.colour, stroke_width=2)
            if math.isfinite(dot.value):
                tooltip = f"{name}: {number(dot.value)} {span(dot.low, dot.high)}"
                fill = dot.colour if math.isfinite(dot.low) else "white"
                canvas.add("circle", tooltip, cx=x(dot.value), cy=y, r=4, fill=fill, stroke=dot.colour)
    return canvas


def bars(names: Sequence[str], panels: Mapping[str, Sequence[float]], style: str) -> Canvas:
    left, top = room_for(names), 26
    canvas, width = Canvas(FULL_WIDTH, top + _ROW * len(names)), (FULL_WIDTH - left) / len(panels)
    for row, name in enumerate(names):
        canvas.text(left - 8, top + _ROW * (row + 0.5), label(name), "end")
    for index, (title, values) in enumerate(panels.items()):
        start = left + index * width
        x = Scale(0, max(filter(math.isfinite, values), default=0) or 1, start, start + width - 72)
        canvas.text(start, 10, title, font_weight="bold")
        for row, value in enumerate(values):
            if math.isfinite(value):
                y = top + _ROW * (row + 0.5)
                canvas.add("rect", x=start, y=y - 7, width=max(x(value) - start, 0), height=14, fill=BLUE)
                canvas.text(max(x(value), start) + 5, y, format(value, style), fill=MUTED)
    return canvas


@dataclass(frozen=True)
class Plot:
    title: str
    x_title: str
    y_title: str
    series: Mapping[str, Points]  # a point that is NaN breaks its line
    steps: Sequence[str] = ()  # names for x = 0, 1, ...
    limits: tuple[float, float] | None = None  # of both axes
    guide: Points = ()  # what chance, or perfect calibration, would give
    markers: bool = True


def lines(plots: Sequence[Plot], styled: Sequence[str]) -> Canvas:
    """Plots side by side over one legend. A name's place in `styled` sets its look, in any figure."""
    names = list(dict.fromkeys(name for plot in plots for name in plot.series))
    styles: dict[str, dict[str, str]] = {
        name: {
            "stroke": PALETTE[index % len(PALETTE)],
            "stroke_dasharray": _DASHES[index // len(PALETTE) % len(_DASHES)],
            "data_series": str(index),
        }
        for index, name in enumerate(styled)
    }
    width, bottom = FULL_WIDTH / len(plots), 290
    entry = room_for(names) + 40
    across = int((FULL_WIDTH - 56) // entry)
    canvas = Canvas(FULL_WIDTH, bottom + 56 + 20 * math.ceil(len(names) / across))
    for index, plot in enumerate(plots):
        x, y = _frame(canvas, plot, index * width + 56, (index + 1) * width - 16, bottom)
        if plot.guide:
            canvas.add("path", d=_path(plot.guide, x, y), stroke=MUTED, stroke_dasharray="3 3", fill="none")
        for name, points in plot.series.items():
            style = styles[name]
            canvas.add("path", name, d=_path(points, x, y), fill="none", stroke_width=1.7, **style)
            for at, value in points if plot.markers else ():
                if math.isfinite(value):
                    look = {"fill": style["stroke"], "data_series": style["data_series"]}
                    canvas.add("circle", f"{name}: {value:.3f}", cx=x(at), cy=y(value), r=2.5, **look)
    for index, name in enumerate(names):
        left, middle = 56 + index % across * entry, bottom + 64 + index // across * 20
        canvas.line(left, middle, left + 26, middle, stroke_width=2.5, **styles[name])
        canvas.text(left + 32, middle, label(name), data_series=styles[name]["data_series"])
    return canvas


def _frame(canvas: Canvas, plot: Plot, left: float, right: float, bottom: float) -> tuple[Scale, Scale]:
    top, points = 28, [point for series in plot.series.values() for point in series]
    if plot.limits:
        x, y = Scale(*plot.limits, left, right), Scale(*plot.limits, bottom, top)
    else:
        x, y = (
            Scale(-0.5, len(plot.steps) - 0.5, left, right),
            Scale.around((y for _, y in points), bottom, top),
        )
    every = max(1, math.ceil(len(plot.steps) * _spacing(plot.steps) / (right - left)))
    ticks = {label(name): at for at, name in enumerate(plot.steps) if at % every == 0}
    _vertical_grid(canvas, x, ticks or x.ticks(), top, bottom)
    for text, value in y.ticks().items():
        canvas.line(left, y(value), right, y(value))
        canvas.text(left - 6, y(value), text, "end", fill=MUTED)
    if not any(math.isfinite(value) for _, value in points):
        canvas.text((left + right) / 2, (top + bottom) / 2 - 14, "too few events", "middle", fill=MUTED)
    canvas.text((left + right) / 2, 10, plot.title, "middle", font_weight="bold")
    canvas.text((left + right) / 2, bottom + 32, plot.x_title, "middle")
    canvas.text(left - 46, (top + bottom) / 2, plot.y_title, "middle", -90)
    return x, y


def _spacing(names: Sequence[str]) -> float:
    """The distance between centred labels at which no two neighbours touch."""
    return max((room_for([left]) + room_for([right]) for left, right in pairwise(names)), default=0) / 2 - 8


def _vertical_grid(canvas: Canvas, x: Scale, ticks: Mapping[str, float], top: float, bottom: float) -> None:
    for text, value in ticks.items():
        canvas.line(x(value), top, x(value), bottom)
        canvas.text(x(value), bottom + 12, text, "middle", fill=MUTED)


def _path(points: Points, x: Scale, y: Scale) -> str:
    steps, drawing = [], False
    for at, value in points:
        if math.isfinite(value):
            steps.append(f"{'L' if drawing else 'M'}{x(at):.1f} {y(value):.1f}")
        drawing = math.isfinite(value)
    return "".join(steps)


@dataclass(frozen=True)
class Tile:
    colour: str
    text: str = ""
    tooltip: str = ""


def heatmap(
    title: str,
    rows: Sequence[str],
    columns: Sequence[str],
    tiles: Mapping[tuple[int, int], Tile],
    key: Mapping[str, str],
    width: float,
) -> Canvas:
    """`tiles` are by row and column, and `key` names colours. Text without room is left out."""
    left, top = min(room_for(rows), 0.6 * width), 26
    across = min((width - left - 4) / len(columns), 96)
    down = min(max(across, 12), 24)
    bottom, upright = top + down * len(rows), _spacing(columns) <= across
    below = 22 if upright else room_for(columns)
    canvas, size = Canvas(width, bottom + below + 22), min(12, down - 2)
    canvas.text(width / 2, 10, title, "middle", font_weight="bold")
    for row, name in enumerate(rows):
        canvas.text(left - 6, top + down * (row + 0.5), label(name), "end", font_size=size)
    for column, name in list(enumerate(columns))[:: math.ceil(8 / across)]:
        place = left + across * (column + 0.5), bottom + (12 if upright else 6)
        if upright:
            canvas.text(*place, label(name), "middle")
        else:
            canvas.text(*place, label(name), "end", -90, font_size=min(12, max(across - 1, 8)))
    for (row, column), tile in tiles.items():
        x, y = left + across * column, top + down * row
        canvas.add(
            "rect", tile.tooltip, x=x, y=y, width=across, height=down, fill=tile.colour, stroke="white"
        )
        if tile.text and 6 * len(tile.text) + 3 <= across:
            canvas.text(
                x + across / 2, y + down / 2, tile.text, "middle", font_size=10.5, pointer_events="none"
            )
    colour_key(canvas, key, bottom + below + 10)
    return canvas


def colour_key(canvas: Canvas, key: Mapping[str, str], y: float) -> None:
    x = 2.0
    for name, colour in key.items():
        canvas.add("rect", x=x, y=y - 6, width=12, height=12, fill=colour, stroke=GRID)
        canvas.text(x + 16, y, name, font_size=11)
        x += 0.85 * room_for([name]) + 18
