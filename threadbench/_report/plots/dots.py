"""Rows that make no curve, such as a comparison's or a suite's, as one dot and interval each."""

from __future__ import annotations

import math

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from threadbench._errors import InputError
from threadbench._records.schema import Document, Row
from threadbench._report import tables, text
from threadbench._report.plots import series

MOST_ROWS = 60
_COLOURS = {"faster": "#0072b2", "slower": "#d55e00"}


def chosen(document: Document, metric: str) -> list[tuple[str, Row]]:
    """Return the rows to draw, with their names. Speedups furthest from 1 come first."""
    rows = [row for row in document.rows if (row.speedup if metric == "speedup" else row.seconds)]
    if not rows:
        raise InputError(f"there is nothing to draw: no row of the result has a {metric}")
    with_label = len({row.label for row in rows}) > 1
    names = zip(tables.titles(rows), rows, strict=True)
    named = [(f"{name} {row.label * with_label}".strip(), row) for name, row in names]
    if metric == "speedup":
        named.sort(key=lambda each: -abs(math.log(each[1].speedup.ratio if each[1].speedup else 1)))
    return named


def draw(axes: Axes, rows: list[Row], names: list[str], metric: str) -> None:
    values = []
    for at, row in enumerate(rows):
        value, low, high = series.figure_of(row, metric, set()) or (1.0, None, None)
        colour = _COLOURS.get(row.speedup.verdict if row.speedup else "", "#6b6b6b")
        axes.plot([low or value, high or value], [at, at], color=colour, alpha=0.5)
        axes.plot(value, at, "o", color=colour, markersize=4.5)
        values.append(value)
    if metric == "speedup":
        axes.axvline(1, color="black", linewidth=0.8)
        values.append(1)
    axes.set(xscale="log", xlim=(min(values) / 1.3, max(values) * 1.3), ylim=(len(rows), -1))
    label = FuncFormatter(lambda x, _: text.seconds(x, 2) if metric == "time" else f"{x:g}")
    axes.xaxis.set_major_formatter(label)
    axes.xaxis.set_minor_formatter(
        label if max(values) < 5 * min(values) else FuncFormatter(lambda *_: "")
    )
    axes.set_yticks(range(len(rows)), names, fontsize=8)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
