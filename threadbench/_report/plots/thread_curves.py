"""Drawing speedup, efficiency and CPU time against a thread count."""

from __future__ import annotations

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator, PercentFormatter

from threadbench._report.thread_scaling import ScalingCurve, ScalingPoint, bounds

PANELS = {"speedup": "speedup", "efficiency": "efficiency", "cpu": "CPU-seconds a call"}
_GREY = "#6b6b6b"
_MOST_TICKS = 9


def _figure_of(point: ScalingPoint, metric: str) -> tuple[float, float, float] | None:
    """Return a point's value in a metric, with the ends of its interval."""
    if metric == "cpu":
        seconds = point.cpu_seconds
        return (seconds, seconds, seconds) if seconds else None
    scale = point.ideal if metric == "efficiency" else 1.0
    low, high = (point.speedup.low, point.speedup.high) if point.speedup else (None, None)
    value = point.ratio / scale
    # One wide interval must not flatten every curve.
    return (
        value,
        max((low or point.ratio) / scale, value / 2),
        min((high or point.ratio) / scale, value * 2),
    )


def _draw_curve(axes: Axes, curve: ScalingCurve, label: str, metric: str, colour: str) -> None:
    figures = {p.threads: own for p in curve.points if (own := _figure_of(p, metric))}
    if not figures:
        return
    values, lows, highs = zip(*figures.values(), strict=True)
    axes.plot(list(figures), values, "o-", color=colour, markersize=4.5, label=label)
    axes.vlines(list(figures), lows, highs, color=colour, alpha=0.45, linewidth=1)
    if (last := curve.last_count_that_pays) in figures and last < curve.points[-1].threads:
        ring = {"markersize": 11, "markerfacecolor": "none", "markeredgecolor": "black"}
        axes.plot(last, figures[last][0], "o", label="more threads stop paying", **ring)  # type: ignore[arg-type]


def draw(axes: Axes, curves: Mapping[str, ScalingCurve], metric: str, colours: list[str]) -> None:
    """Draw one metric against a thread count. ``curves`` maps labels to curves of one knob."""
    for at, (label, curve) in enumerate(curves.items()):
        _draw_curve(axes, curve, label, metric, colours[at % len(colours)])
    longest = max(curves.values(), key=lambda curve: len(curve.points))
    counts = [each.threads for each in longest.points]
    if metric != "cpu":
        ideal = [each.ideal if metric == "speedup" else 1.0 for each in longest.points]
        axes.plot(counts, ideal, "--", color=_GREY, linewidth=1, label="ideal")
    for count, name in bounds(longest):
        axes.axvline(count, color=_GREY, linestyle=":", linewidth=1)
        place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
        axes.annotate(name, (count, 0.02), (-9, 0), rotation=90, fontsize=7, color=_GREY, **place)  # type: ignore[arg-type]
    axes.set_xscale("log", base=2)
    ticks = counts if len(counts) <= _MOST_TICKS else [n for n in counts if n & (n - 1) == 0]
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    if metric == "speedup":
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    if metric == "efficiency":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=longest.knob, ylabel=PANELS[metric])
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
