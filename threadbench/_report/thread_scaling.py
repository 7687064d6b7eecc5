"""Rows over a thread count: speedup, efficiency, the serial fraction and where the gains end."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from threadbench._machine.identity import Machine
from threadbench._records.schema import CPU_SECONDS, Document, Row
from threadbench._records.verdicts import time_logs
from threadbench._report import tables, text
from threadbench._report.page import Block, Chart, Dot, Table
from threadbench._settings.catalogue import SCALED_KNOBS
from threadbench._settings.values import spell_all
from threadbench._stats import amdahl, ratios
from threadbench._stats.ratios import Speedup

_MOST_TABLES = 4  # with more curves, each gets only its sentence
_MOST_CURVES = 24


class ScalingPoint(NamedTuple):
    """One thread count of a scaling curve. Its speedup is over the curve's fewest threads."""

    threads: int
    row: Row
    speedup: Speedup | None
    ideal: float

    @property
    def ratio(self) -> float:
        return self.speedup.ratio if self.speedup else 1.0

    @property
    def efficiency(self) -> float:
        return self.ratio / self.ideal

    @property
    def cpu_seconds(self) -> float | None:
        return self.row.metrics[CPU_SECONDS].value if CPU_SECONDS in self.row.metrics else None


@dataclass(frozen=True)
class ScalingCurve:
    """Rows that differ only in one knob's count, the smallest first."""

    title: str
    knob: str
    points: list[ScalingPoint]
    machine: Machine

    @property
    def last_count_that_pays(self) -> int:
        return amdahl.last_count_that_pays({each.threads: 1 / each.ratio for each in self.points})

    @property
    def serial_fraction(self) -> amdahl.SerialFraction | None:
        """The serial fraction from a fit of Amdahl's law, or None with too few points.

        The law models neither contention nor shared cores, so the fit leaves out the counts beyond
        the fastest one and beyond the number of cores.
        """
        within = [each for each in self.points if each.threads <= self.machine.usable_cores]
        if len(within) < 2:
            return None
        # Ending at the very best of several equal counts would favour a lucky one.
        least = max(each.ratio for each in within[1:]) / (1 + ratios.THRESHOLD)
        last = max(each.threads for each in within if each.ratio >= least)
        fitted = (each for each in within if each.threads <= last)
        return amdahl.serial_fraction({p.threads: [*map(median, p.row.samples)] for p in fitted})


def _curve(title: str, knob: str, rows: list[Row], machine: Machine) -> ScalingCurve:
    first, *others = sorted(rows, key=lambda row: row.settings[knob])
    points = [ScalingPoint(first.settings[knob], first, None, 1.0)]
    for row in others:
        is_judged = row.speedup and row.speedup.baseline == first.id
        speedup = row.speedup if is_judged else ratios.of_logs(first.id, time_logs(first, row))
        threads = row.settings[knob]
        points.append(ScalingPoint(threads, row, speedup, threads / first.settings[knob]))
    return ScalingCurve(title, knob, points, machine)


def curves(document: Document) -> list[ScalingCurve]:
    """Return a scaling curve for each thread knob that was varied, at each value of all else."""
    rows = [
        row
        for row in document.rows
        if row.seconds and row.samples and row.device == "cpu"
        if row.settings and row.label.endswith(spell_all(row.settings))
    ]
    given: dict[tuple[str, str], set[str]] = {}
    for row in rows:
        for name, value in row.settings.items():
            given.setdefault((row.workload, name), set()).add(repr(value))
    varied = {key for key, own in given.items() if len(own) > 1}
    found = []
    for knob in (name for name in SCALED_KNOBS if any(name == each for _, each in varied)):
        groups: dict[tuple[str, str], list[Row]] = {}
        for row, name in zip(rows, tables.titles(rows), strict=True):
            if knob in row.settings:
                rest = {
                    k: v
                    for k, v in row.settings.items()
                    if k != knob and (row.workload, k) in varied
                }
                title = f"{name} {spell_all(rest)}".strip()
                groups.setdefault((title, row.environment), []).append(row)
        found += [
            _curve(title, knob, own, document.environments[place].machine)
            for (title, place), own in groups.items()
            if len({row.settings[knob] for row in own}) == len(own) > 1
        ]
    return found


def bounds(curve: ScalingCurve) -> list[tuple[float, str]]:
    """Return the machine's CPU counts that lie within a curve's range, with their names.

    They are one socket's cores, all cores and the CPU budget. Beyond each, threads share more
    hardware.
    """
    machine = curve.machine
    several = machine.cores and machine.sockets and machine.sockets > 1
    counts = {
        "one socket": (machine.cores or 0) // (machine.sockets or 1) if several else None,
        "cores": machine.allowed_cores or machine.cores,
        "CPU budget": machine.cpu_budget,
    }
    names: dict[float, list[str]] = {}
    for name, count in counts.items():
        if count and curve.points[0].threads <= count <= curve.points[-1].threads:
            names.setdefault(count, []).append(name)
    return [(count, ", ".join(own)) for count, own in names.items()]


def _percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.1 else f"{share:.0%}"


def sentence(curve: ScalingCurve) -> str:
    first, last = curve.points[0], curve.points[-1]
    point = next(each for each in curve.points if each.threads == curve.last_count_that_pays)
    at = f"{curve.knob}={point.threads}"
    gain = (
        f"{text.ratio(point.speedup)} at {point.efficiency:.0%} efficiency" if point.speedup else ""
    )
    if point is first:
        verdict = f"more threads than {at} do not pay"
    elif point is last:
        verdict = f"threads still pay at {at}, the most that was measured: {gain}"
    else:
        verdict = f"more threads stop paying at {at}, which gives {gain}"
    fraction = curve.serial_fraction
    if fraction is None:
        return f"{curve.title}: {verdict}."
    has_interval = fraction.low is not None and fraction.high is not None
    ends = f" [{_percent(fraction.low or 0)}, {_percent(fraction.high or 0)}]" * has_interval
    return f"{curve.title}: {verdict}. The serial fraction is {_percent(fraction.value)}{ends}."


def _table(curve: ScalingCurve) -> Table:
    lines = [
        [
            str(each.threads),
            tables.time(each.row),
            *tables.judgement(each.speedup),
            f"{each.ideal:.3g}×",
            f"{each.efficiency:.0%}",
            text.seconds(each.cpu_seconds) if each.cpu_seconds else "",
        ]
        for each in curve.points
    ]
    heading = [curve.knob, "time", "speedup [95%]", "(pairs)", "ideal", "efficiency", "CPU time"]
    return Table(heading, lines, {2, 3})


def _chart(curve: ScalingCurve) -> Chart:
    def dot(point: ScalingPoint) -> Dot:
        low, high = (point.speedup.low, point.speedup.high) if point.speedup else (None, None)
        note = f"{text.figures(point.ratio)}×, {point.efficiency:.0%} efficiency"
        return Dot(point.threads, point.ratio, f"{curve.knob}={point.threads}: {note}", low, high)

    lines = {
        "measured": [dot(each) for each in curve.points],
        "ideal": [Dot(p.threads, p.ideal, f"ideal: {p.ideal:.3g}×") for p in curve.points],
    }
    return Chart(curve.title, curve.knob, "speedup", lines, "log", marks=bounds(curve))


def blocks(document: Document, with_charts: bool = False) -> list[Block]:
    found = curves(document)
    said: list[Block] = []
    for curve in found[: None if with_charts else _MOST_CURVES]:
        said.append(sentence(curve))
        said += [_chart(curve)] if with_charts else []
        said += [_table(curve)] if with_charts or len(found) <= _MOST_TABLES else []
    if not with_charts and len(found) > _MOST_CURVES:
        said.append(f"The HTML report has {len(found) - _MOST_CURVES} more curves.")
    return said
