"""Rows as curves, for the terminal and for figures alike."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import Any

from threadbench._errors import unknown
from threadbench._records.schema import EFFICIENCY, THROUGHPUT, Document, Row
from threadbench._report import machine
from threadbench._settings.values import spell_all
from threadbench._stats import ratios

METRICS = ("time", "throughput", "speedup", EFFICIENCY)
_RATES = ("throughput", "gflops", "bandwidth")


@dataclass(frozen=True)
class Mark:
    """A point of a curve, with its interval."""

    x: Any
    y: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Curves:
    """Panels of named curves over one axis."""

    x_name: str | None  # None where nothing numeric varies
    y_name: str
    panels: dict[str, dict[str, list[Mark]]]  # phase -> series -> marks

    def without_intervals(self) -> Curves:
        panels = {
            phase: {name: [Mark(m.x, m.y, None, None) for m in own] for name, own in panel.items()}
            for phase, panel in self.panels.items()
        }
        return replace(self, panels=panels)


def _values(row: Row) -> dict[str, Any]:
    """Return the values that can be an axis: a row's parameters, and knobs not searched."""
    return row.params | (row.settings if row.label.endswith(spell_all(row.settings)) else {})


def numeric_axes(rows: list[Row]) -> list[str]:
    """Return the parameters and knobs that take several numeric values.

    ``batch`` comes first, and then the names with the most values.
    """
    seen: dict[str, set[Any]] = {}
    for row in rows:
        for name, value in _values(row).items():
            seen.setdefault(name, set()).add(value if type(value) in (int, float) else None)
    varying = [name for name, values in seen.items() if len(values) > 1 and None not in values]
    return sorted(varying, key=lambda name: (name != "batch", -len(seen[name])))


def figure_of(
    row: Row, metric: str, baselines: set[str]
) -> tuple[float, float | None, float | None] | None:
    """Return a row's value in a metric, with the ends of its 95% interval.

    The interval of a time or a rate comes from the spread between the row's processes.
    """
    if row.seconds is None:
        return None
    if metric == EFFICIENCY:
        return (row.metrics[metric].value, None, None) if metric in row.metrics else None
    if metric == "speedup":
        # Several copies do more work in a call, so theirs is the gain in throughput.
        total = row.metrics.get(THROUGHPUT)
        if gain := (total and total.speedup) or row.speedup:
            return gain.ratio, gain.low, gain.high
        return (1.0, None, None) if row.id in baselines else None
    logs = [math.log(median(each)) for each in row.samples if each and min(each) > 0]
    mean, _, high = ratios.interval(logs or [0.0])
    rate = next(
        (row.metrics[name].value for name in _RATES if name in row.metrics), 1 / row.seconds
    )
    value = row.seconds if metric == "time" else rate
    return (
        (value, None, None) if high is None else (value, value * mean / high, value * high / mean)
    )


def y_name(rows: list[Row], metric: str) -> str:
    if metric not in METRICS:
        raise unknown("metric", metric, METRICS)
    unit = next((r.metrics[n].unit for r in rows for n in _RATES if n in r.metrics), "calls/s")
    return {"time": "seconds a call", "throughput": unit}.get(metric, metric)


def _baselines_of(rows: list[Row]) -> set[str]:
    return {row.speedup.baseline for row in rows if row.speedup}


def curves(document: Document, metric: str) -> Curves:
    rows = [row for row in document.rows if row.status == "ok"]
    x_name = next(iter(numeric_axes(rows)), None)
    others = {n for row in rows for n, v in row.params.items() if v != rows[0].params.get(n)}
    baselines = _baselines_of(rows)
    machines = {key: machine.name(each.machine) for key, each in document.environments.items()}
    panels: dict[str, dict[str, list[Mark]]] = {}
    for row in rows:
        values = _values(row)
        if (height := figure_of(row, metric, baselines)) is None:
            continue
        rest = {
            k: v for k, v in values.items() if k != x_name and (k in others or k not in row.params)
        }
        word = row.label.removesuffix(spell_all(row.settings)).strip()
        name = f"{word} {spell_all(rest)}".strip() or row.workload
        if len(set(machines.values())) > 1:
            name += f" on {machines[row.environment]}"
        # A row with no value on the axis, such as stock beside a thread count, is a level line.
        panels.setdefault(row.phase, {}).setdefault(name, []).append(
            Mark(values.get(x_name or ""), *height)
        )
    for marks in (marks for panel in panels.values() for marks in panel.values()):
        marks.sort(key=lambda mark: mark.x or 0)
    return Curves(x_name, y_name(rows, metric), panels)


def doubles(values: list[float]) -> bool:
    """Whether values are better seen on a log axis."""
    ordered = sorted(set(values))
    steps = {round(b - a, 9) for a, b in pairwise(ordered)}
    return ordered[0] > 0 and len(steps) > 1 and ordered[-1] >= 4 * ordered[0]
