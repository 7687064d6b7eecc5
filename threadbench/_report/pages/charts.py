"""A result's curves, heat maps and search as blocks of a page."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate

from msgspec.structs import replace

from threadbench._records.schema import Document, Row, Trial
from threadbench._report import breakdown, tables, text
from threadbench._report.page import Block, Chart, Dot, Heat
from threadbench._report.plots import heat_map, series
from threadbench._settings.values import spell_all

_MOST_LINES = 8  # in one chart; more go into the next
_MOST_BARS = 16


def _dot(x: float, mark: series.Mark, name: str, unit: str) -> Dot:
    def shown(value: float) -> str:
        if unit == "seconds a call":
            return text.seconds(value)
        return text.figures(value) + ("×" if unit == "speedup" else f" {unit}")

    ends = f" [{shown(mark.low)}, {shown(mark.high)}]" if mark.low and mark.high else ""
    return Dot(x, mark.y, f"{name}: {shown(mark.y)}{ends}", mark.low, mark.high)


def _panel(
    title: str, curves: series.Curves, panel: dict[str, list[series.Mark]]
) -> Iterator[Chart]:
    names = list(panel)
    unit = curves.y_name
    xs = sorted({mark.x for marks in panel.values() for mark in marks if mark.x is not None})
    if not xs:
        for start in range(0, len(names), _MOST_BARS):
            words = names[start : start + _MOST_BARS]
            dots = [_dot(at, panel[name][0], name, unit) for at, name in enumerate(words)]
            yield Chart(title, "", unit, {"": dots}, "words", words, unjoined=("",))
        return
    for start in range(0, len(names), _MOST_LINES):
        lines = {
            name: [
                _dot(x, mark, f"{name}, {curves.x_name} {x:g}", unit)
                for mark in panel[name]
                for x in (xs if mark.x is None else [mark.x])
            ]
            for name in names[start : start + _MOST_LINES]
        }
        yield Chart(
            title, curves.x_name or "", unit, lines, "log" if series.doubles(xs) else "linear"
        )


def _heat(grid: heat_map.HeatMaps, name: str) -> Iterator[Heat]:
    xs = grid.axis(0)
    ys = grid.axis(1)
    every = (row for cells in grid.maps.values() for row in cells.values())
    widest = max(0.5, *(abs(heat_map.log_speedup(row)) for row in every))

    def cell(row: Row | None) -> tuple[str, float] | None:
        if row is None:
            return None
        words = f"{heat_map.speedup_text(row)} {tables.time(row)}"
        return words, heat_map.log_speedup(row) / widest

    for (rest, phase), cells in grid.maps.items():
        yield Heat(
            " ".join(filter(None, (name, phase, rest))),
            [f"{grid.across}={x}" for x in xs],
            [f"{grid.down}={y}" for y in ys],
            [[cell(cells.get((x, y))) for x in xs] for y in ys],
        )


def of_rows(document: Document) -> list[Block]:
    """Return each workload's charts: heat maps for a grid of two knobs, and otherwise curves."""
    workloads: dict[str, Document] = {}
    for row in document.rows:
        if row.workload not in workloads:
            workloads[row.workload] = replace(document, rows=[])
        workloads[row.workload].rows.append(row)
    drawn: list[Block] = []
    for name, own in workloads.items():
        prefix = name * (len(workloads) > 1)
        if maps := heat_map.find(own):
            drawn += _heat(maps, prefix)
            continue
        for metric in ("time", "speedup"):
            curves = series.curves(own, metric)
            for phase, panel in curves.panels.items():
                if sum(map(len, panel.values())) > 1:
                    drawn += _panel(f"{prefix} {phase}".strip(), curves, panel)
    return drawn


def of_breakdowns(document: Document) -> list[Block]:
    """Return a chart for each breakdown, with a dot for the speedup so far after each knob."""
    drawn: list[Block] = []
    for each in breakdown.with_gains(document):
        rungs = breakdown.rungs(document, each)
        dots = [Dot(at, rung.after, f"{rung.name}: {rung.adds}") for at, rung in enumerate(rungs)]
        words = [rung.name for rung in rungs]
        title = f"{breakdown.title(each)}, knob by knob"
        drawn.append(Chart(title, "", "speedup", {"": dots}, "words", words))
    return drawn


def of_trials(document: Document) -> list[Block]:
    """Return a chart for each search, with every trial's speedup and the best so far."""
    searches: dict[str, list[Trial]] = {}
    for trial in document.trials:
        where = "" if document.tuning else spell_all(trial.params)
        searches.setdefault(f"{trial.phase} {where}".strip(), []).append(trial)
    drawn: list[Block] = []
    for title, trials in searches.items():
        lines: dict[str, list[Dot]] = {}
        for number, trial in enumerate(trials, 1):
            if trial.ratio:
                cut = trial.status != "ok"
                knobs = spell_all(trial.settings | (trial.params if document.tuning else {}))
                note = f"trial {number}, {knobs}: {'under ' * cut}{text.figures(trial.ratio, 2)}×"
                lines.setdefault("cut off" if cut else "trial", []).append(
                    Dot(number, trial.ratio, note)
                )
        ratios = (t.ratio or 0 if t.status == "ok" else -math.inf for t in trials)
        best = list(accumulate(ratios, max, initial=1.0))
        lines["best so far"] = [
            Dot(
                number,
                ratio,
                f"best after {text.plural(number, 'trial')}: {text.figures(ratio, 2)}×",
            )
            for number, ratio in enumerate(best)
        ]
        drawn.append(Chart(title, "trial", "speedup", lines, unjoined=("trial", "cut off")))
    return drawn
