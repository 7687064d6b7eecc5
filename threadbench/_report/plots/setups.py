"""Plotting a service's measured configurations: throughput against tail latency, with the limit."""

from __future__ import annotations

from collections.abc import Callable

from matplotlib.axes import Axes

from threadbench._report.page import Chart
from threadbench._report.setups import WITHIN

_MOST_NAMED = 30


def draw(axes: Axes, chart: Chart, literal: Callable[[str], str]) -> None:
    """Draw each measured configuration in ``chart`` as a numbered dot, and each limit as a line.

    ``literal`` escapes users' text for matplotlib.
    """
    dots = [(dot, kind) for kind, own in chart.lines.items() for dot in own]
    dots.sort(key=lambda each: int(each[0].note.partition(":")[0]))
    for at, (dot, kind) in enumerate(dots):
        colour, marker = ("#0072b2", "o") if kind == WITHIN else ("#d55e00", "x")
        label = literal(dot.note) if at < _MOST_NAMED else None
        axes.plot(dot.x, dot.y, marker, color=colour, label=label)
        number = dot.note.partition(":")[0]
        axes.annotate(number, (dot.x, dot.y), (5, 3), textcoords="offset points", fontsize=8)
    for bound, words in chart.marks:
        axes.axvline(bound, color="#d55e00", linestyle="--", linewidth=1.2, label=literal(words))
    axes.margins(0.12)
    axes.set(xlabel=literal(chart.x_name), ylabel=literal(chart.y_name))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
