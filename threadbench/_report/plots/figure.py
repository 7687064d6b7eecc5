"""Curves as a matplotlib figure. pyplot is not used, so no window or global state is involved."""

from __future__ import annotations

import io
from dataclasses import replace
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import AutoLocator, FuncFormatter, LogLocator, NullFormatter, NullLocator

from threadbench._errors import InputError
from threadbench._records import files
from threadbench._records.schema import EFFICIENCY, Breakdown, Document
from threadbench._report import breakdown, scaling, setups, tables, text, thread_scaling
from threadbench._report.machine import shape
from threadbench._report.page import Chart
from threadbench._report.plots import dots, heat_map, legend, series, thread_curves, waterfall
from threadbench._report.plots import setups as setup_dots

FORMATS = ("png", "svg", "pdf")
_MOST_PANELS = 6
_MOST_BREAKDOWNS = 3
_WIDEST_BAND = 2.0  # the ratio of an interval's ends; a wider band would hide the curves
_FIXED_COLOURS = {"stock": "#6b6b6b", "tuned": "#0072b2", "threads": "#e69f00", "cuda": "#009e73"}
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255")
_MARKERS = "osD^vP"


class _Picture(Figure):
    """A figure that a notebook can show without pyplot's inline backend."""

    def _repr_png_(self) -> bytes:
        return _encoded(self, "png")


def _encoded(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=130)
    return buffer.getvalue()


def _literal(words: str) -> str:
    """Escape users' text, so that matplotlib sees neither mathematics nor a hidden legend entry."""
    words = text.printable(words if len(words) < 90 else words[:87] + "...")
    return (" " if words.startswith("_") else "") + words.replace("$", r"\$")


def _curve(axes: Axes, marks: list[series.Mark], label: str, colour: str, marker: str) -> None:
    if marks[0].x is None:
        axes.axhline(marks[0].y, color=colour, linestyle="--", linewidth=1.2, label=label)
        return
    xs = [mark.x for mark in marks]
    axes.plot(
        xs, [mark.y for mark in marks], color=colour, marker=marker, markersize=4.5, label=label
    )
    if all(mark.low is None for mark in marks):
        return
    banded = [bool(m.low and m.high and m.high < _WIDEST_BAND * m.low) for m in marks]
    lows = [(has_band and m.low) or m.y for m, has_band in zip(marks, banded, strict=True)]
    highs = [(has_band and m.high) or m.y for m, has_band in zip(marks, banded, strict=True)]
    axes.fill_between(xs, lows, highs, where=banded, color=colour, alpha=0.18, linewidth=0)
    axes.vlines(xs, lows, highs, color=colour, alpha=0.45, linewidth=1)
    if alone := [mark for mark, has_band in zip(marks, banded, strict=True) if not has_band]:
        axes.plot(
            [m.x for m in alone],
            [m.y for m in alone],
            marker,
            color=colour,
            markersize=4.5,
            markerfacecolor="white",
        )


def _panel(axes: Axes, curves: series.Curves, phase: str, names: list[str]) -> None:
    panel = curves.panels.get(phase, {})
    marks = [mark for each in panel.values() for mark in each]
    for name, own in panel.items():
        at = names.index(name)
        colour = _FIXED_COLOURS.get(name, _COLOURS[at % len(_COLOURS)])
        if curves.x_name is not None:
            _curve(axes, own, _literal(name), colour, _MARKERS[at % len(_MARKERS)])
            continue
        mark = own[0]
        errors = [[mark.y - (mark.low or mark.y)], [(mark.high or mark.y) - mark.y]]
        axes.bar(
            _literal(name).replace(" ", "\n"), mark.y, 0.6, yerr=errors, color=colour, capsize=4
        )
    axes.grid(alpha=0.25, axis="both" if curves.x_name else "y")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    if curves.x_name is None or not marks:
        return
    xs = sorted({m.x for m in marks if m.x is not None})
    ys = [mark.y for mark in marks]
    if xs and series.doubles(xs):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_minor_locator(NullLocator())
    ticks = xs[:: -(-len(xs) // 10) or 1]
    axes.set_xticks(ticks, [f"{x:g}" for x in ticks])
    axes.set_yscale("log")
    # One wide interval must not flatten every curve.
    low = max(min(ys) / 1.6, min(m.low or m.y for m in marks) / 1.08)
    high = min(max(ys) * 1.6, max(m.high or m.y for m in marks) * 1.08)
    margin = (high / low) ** 0.04
    axes.set_ylim(low / margin, high * margin)
    if high / low < 2.5:
        axes.yaxis.set_major_locator(AutoLocator())
    else:
        steps = (
            (1, 1.5, 2, 3, 4, 5, 7) if high / low < 8 else (1, 2, 5) if high / low < 2000 else (1,)
        )
        axes.yaxis.set_major_locator(LogLocator(subs=steps))
    suffix = "×" if curves.y_name == "speedup" else ""
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}{suffix}"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _heat_maps(grid: heat_map.HeatMaps, metric: str | None) -> Figure:
    """Draw heat maps whose colour is the speedup. ``metric`` chooses the number in each cell."""
    xs = grid.axis(0)
    ys = grid.axis(1)
    phases = len({phase for _, phase in grid.maps})
    across = phases if phases > 1 else min(2, len(grid.maps))
    down = -(-len(grid.maps) // across)
    cell = min(1.3, 9 / len(xs))
    size = (max(7.0, across * (1 + cell * len(xs))), 1.2 + down * (0.9 + 0.7 * cell * len(ys)))
    figure = _Picture(size, layout="constrained")
    every = [row for cells in grid.maps.values() for row in cells.values()]
    widest = max(0.5, *(abs(heat_map.log_speedup(row)) for row in every))
    rests = [rest for rest, _ in grid.maps]
    ordered = sorted(grid.maps.items(), key=lambda item: rests.index(item[0][0]))
    for at, ((rest, phase), cells) in enumerate(ordered, 1):
        axes = figure.add_subplot(down, across, at)
        shades = [[heat_map.log_speedup(cells.get((x, y))) for x in xs] for y in ys]
        axes.imshow(shades, cmap="RdBu", vmin=-1.6 * widest, vmax=1.6 * widest, aspect="auto")
        for (x, y), row in cells.items():
            rate = series.figure_of(row, "throughput", set())
            parts = {
                "speedup": heat_map.speedup_text(row),
                "time": tables.time(row),
                EFFICIENCY: f"{row.metrics[EFFICIENCY].value:.0%}"
                if EFFICIENCY in row.metrics
                else "",
                "throughput": text.figures(rate[0] if rate else 0),
            }
            words = parts[metric] if metric else f"{parts['speedup']}\n{parts['time']}"
            axes.text(
                xs.index(x), ys.index(y), words, ha="center", va="center", fontsize=max(4, 9 * cell)
            )
        axes.set_xticks(range(len(xs)), map(str, xs))
        axes.set_yticks(range(len(ys)), map(str, ys))
        axes.set(xlabel=grid.across, ylabel=grid.down, title=_literal(f"{phase} {rest}".strip()))
    note = "blue is faster than the base, red slower; ? marks an unsure speedup"
    figure.supxlabel(f"{series.y_name(every, metric)}; {note}" if metric else note, fontsize=8)
    return figure


def draw(document: Document, metric: str | None = None) -> Figure:
    if metric is not None:
        series.y_name([], metric)  # refuses an unknown one
    several = len({row.workload for row in document.rows}) > 1
    if not metric and (of_setups := setups.chart(document)):
        figure: Figure = _Picture((10, 4.6), layout="constrained")
        setup_dots.draw(figure.add_subplot(), of_setups, _literal)
    elif several or document.kind == "compare":
        figure = _dots(document, metric or ("speedup" if document.kind == "compare" else "time"))
    elif (
        not metric and scaling.applies(document.rows) and (charts := scaling.charts(document.rows))
    ):
        figure = _against_latency(charts)
    elif over_threads := _thread_curves(document, metric):
        figure = _against_threads(over_threads, [metric] if metric else list(thread_curves.PANELS))
    else:
        maps = heat_map.find(document)
        figure = _heat_maps(maps, metric) if maps else _curves(document, metric)
    first = document.rows[0]
    name = (document.asked.target or "") if several else first.workload
    machine = document.environments[first.environment].machine
    title = f"{_literal(name)} on {_literal(machine.model)}, {shape(machine)}"
    figure.suptitle(title, wrap=True, fontsize="large" if len(title) < 90 else "medium")
    return figure


def _thread_curves(
    document: Document, metric: str | None
) -> dict[str, thread_scaling.ScalingCurve]:
    """Return the scaling curves by label, if a thread count is the only number that varies."""
    rows = [row for row in document.rows if row.status == "ok"]
    if metric not in (None, *thread_curves.PANELS) or len(series.numeric_axes(rows)) != 1:
        return {}
    return {_literal(each.title): each for each in thread_scaling.curves(document)}


def _against_threads(curves: dict[str, thread_scaling.ScalingCurve], metrics: list[str]) -> Figure:
    has_cpu_time = any(point.cpu_seconds for each in curves.values() for point in each.points)
    metrics = [each for each in metrics if each != "cpu" or has_cpu_time]
    figure = _Picture((max(7.0, 4.1 * len(metrics)), 3.8), layout="constrained")
    for metric, axes in zip(
        metrics, figure.subplots(1, len(metrics), squeeze=False)[0], strict=True
    ):
        thread_curves.draw(axes, curves, metric, list(_COLOURS))
    legend.add_below(figure, figure, figure.axes, "bars are 95% intervals")
    return figure


def draw_on(axes: Axes, document: Document, metric: str | None = None) -> None:
    """Draw one metric, by default the speedup, on the caller's axes, with all phases together."""
    has_speedups = any(row.speedup for row in document.rows)
    metric = metric or ("speedup" if has_speedups else "time")
    series.y_name([], metric)  # refuses an unknown one
    if len({row.workload for row in document.rows}) > 1 or document.kind == "compare":
        names, rows = zip(*dots.chosen(document, metric)[: dots.MOST_ROWS], strict=True)
        dots.draw(axes, list(rows), [*map(_literal, names)], metric)
        axes.set_xlabel(series.y_name(list(rows), metric))
        return
    if over_threads := _thread_curves(document, metric):
        thread_curves.draw(axes, over_threads, metric, list(_COLOURS))
    else:
        curves = series.curves(document, metric)
        if not curves.panels:
            raise InputError(f"there is nothing to draw: no row of the result has a {metric}")
        together = {
            f"{phase}, {name}" if len(curves.panels) > 1 else name: marks
            for phase, panel in curves.panels.items()
            for name, marks in panel.items()
        }
        _panel(axes, replace(curves, panels={"": together}), "", list(together))
        axes.set(xlabel=_literal(curves.x_name or ""), ylabel=_literal(curves.y_name))
    entries = dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    if entries:
        axes.legend(entries.values(), entries.keys(), frameon=False, fontsize=8)


def _against_latency(charts: list[Chart]) -> Figure:
    figure = _Picture((max(7.0, 4.1 * len(charts)), 4.2), layout="constrained")
    for chart, axes in zip(charts, figure.subplots(1, len(charts), squeeze=False)[0], strict=True):
        for name, own in chart.lines.items():
            axes.plot(
                [dot.x for dot in own], [dot.y for dot in own], marker="o", label=_literal(name)
            )
            for dot in own:
                words = _literal(dot.note.rpartition(": ")[0])
                axes.annotate(
                    words,
                    (dot.x, dot.y),
                    (0, 6),
                    textcoords="offset points",
                    fontsize=7,
                    ha="center",
                )
        axes.margins(0.2)
        axes.set(
            title=_literal(chart.title), xlabel=chart.x_name, ylabel=chart.y_name, xlim=0, ylim=0
        )
        axes.grid(alpha=0.25)
    legend.add_below(figure, figure, figure.axes)
    return figure


def _dots(document: Document, metric: str) -> Figure:
    every = dots.chosen(document, metric)
    shown = every[: dots.MOST_ROWS]
    figure = _Picture((9, 1.5 + 0.19 * len(shown)), layout="constrained")
    axes = figure.add_subplot()
    rows = [row for _, row in shown]
    dots.draw(axes, rows, [_literal(name) for name, _ in shown], metric)
    part = f"; {len(shown)} of {len(every)} rows" if len(shown) < len(every) else ""
    axes.set_xlabel(f"{series.y_name(rows, metric)}, with 95% intervals{part}")
    return figure


def _waterfalls(figure: FigureBase, document: Document, gains: list[Breakdown]) -> None:
    for each, axes in zip(gains, figure.subplots(1, len(gains), squeeze=False)[0], strict=True):
        rungs = breakdown.rungs(document, each)
        waterfall.draw(axes, rungs, [_literal(rung.name) for rung in rungs])
        axes.set_title(_literal(breakdown.title(each)), fontsize=10)


def _curves(document: Document, metric: str | None) -> Figure:
    layers = [
        series.curves(document, name) for name in ([metric] if metric else ["time", "speedup"])
    ]
    layers = [layer for layer in layers if layer.panels]
    if not layers:
        raise InputError(f"there is nothing to draw: no row of the result has a {metric or 'time'}")
    if (
        len(layers) > 1 and layers[0].x_name
    ):  # drift widens a time's interval, and cancels in a ratio
        layers[0] = layers[0].without_intervals()
    phases = list(layers[0].panels)[:_MOST_PANELS]
    names = list(dict.fromkeys(name for panel in layers[0].panels.values() for name in panel))
    gains = [] if metric else breakdown.with_gains(document)[:_MOST_BREAKDOWNS]
    heights = [0.6 + 2.9 * len(layers), *([2.4] if gains else [])]
    picture = _Picture((max(7.0, 4.1 * len(phases)), sum(heights)), layout="constrained")
    figure: FigureBase = picture
    if gains:
        figure, below = picture.subfigures(2, height_ratios=heights, squeeze=False)[:, 0]
        _waterfalls(below, document, gains)
    grid = figure.subplots(len(layers), len(phases), squeeze=False)
    for layer, line in zip(layers, grid, strict=True):
        for phase, axes in zip(phases, line, strict=True):
            _panel(axes, layer, phase, names)
        line[0].set_ylabel(_literal(layer.y_name))
    for phase, top, bottom in zip(phases, grid[0], grid[-1], strict=True):
        top.set_title(_literal(phase))
        if bottom is not top and layers[0].x_name:  # a point may have a time and no speedup
            bottom.sharex(top)
        bottom.set_xlabel(_literal(layers[0].x_name or ""))
    if layers[0].x_name is not None:
        note = "bands are 95% intervals; a hollow point has none, or one that spans over 2×"
        legend.add_below(picture, figure, grid[0], note)
    return picture


def _check_path(path: files.StrPath) -> str:
    """Return the picture format that a file's name asks for, and check that it is writable."""
    kind = Path(path).suffix.lower().lstrip(".")
    if kind not in FORMATS:
        raise InputError(f"cannot draw to {path}: its name must end in .png, .svg or .pdf")
    files.check_writable(path)
    return kind


def write(figure: Figure, path: files.StrPath) -> None:
    files.write(path, _encoded(figure, _check_path(path)))


def save(document: Document, path: files.StrPath, metric: str | None = None) -> Figure:
    _check_path(path)
    figure = draw(document, metric)
    write(figure, path)
    return figure
