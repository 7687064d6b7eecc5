"""A waterfall chart of what each knob of a winner adds to its speedup."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from threadbench._report.breakdown import BreakdownLine

_GAIN = "#0072b2"
_LOSS = "#d55e00"


def draw(axes: Axes, rungs: Sequence[BreakdownLine], names: Sequence[str]) -> None:
    for at, rung in enumerate(rungs):
        colour = _GAIN if rung.after >= rung.before else _LOSS
        axes.barh(at, rung.after - rung.before, 0.6, left=rung.before, color=colour)
        words = "nothing" if rung.after == rung.before else f"{rung.after / rung.before:.2f}×"
        axes.text(max(rung.before, rung.after), at, f" {words}", va="center", fontsize=9)
    ends = [1.0, *(rung.after for rung in rungs)]
    axes.set(
        xlim=(min(ends), max(ends) + 0.2 * (max(ends) - min(ends))), ylim=(len(rungs) - 0.5, -0.5)
    )
    axes.set_yticks(range(len(rungs)), names, fontsize=9)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
    axes.set_xlabel("speedup over stock, knob by knob")
    axes.grid(alpha=0.25, axis="x")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
