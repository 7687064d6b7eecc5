"""Turning what was measured into a result's rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from statistics import median

from msgspec.structs import replace

from threadbench._builtin.backends import TORCH
from threadbench._measure.messages import Measurement
from threadbench._measure.turns import Side
from threadbench._records.schema import (
    COMPILE,
    CPU_SECONDS,
    EFFICIENCY,
    MEMORY,
    PRINTED,
    THROUGHPUT,
    Metric,
    Row,
)
from threadbench._records.verdicts import metric_logs, time_logs, with_metric_speedup
from threadbench._settings.catalogue import OUTER_KNOBS, SCALED_KNOBS
from threadbench._settings.settings import copies, from_mapping, stored, values
from threadbench._settings.values import spell_all
from threadbench._stats import ratios
from threadbench._workloads.jobs import JobInfo

_RATES = ((THROUGHPUT, None, 1), ("gflops", "GFLOP/s", 1e9), ("bandwidth", "GB/s", 1e9))
_DERIVED = {MEMORY, CPU_SECONDS, EFFICIENCY, *(name for name, _, _ in _RATES)}


def call_seconds(side: Side) -> float:
    """Return a side's median time for a whole call, which is its longest phase."""
    phases = side.measurements[0].samples
    return max(
        median(s for measurement in side.measurements for s in measurement.samples[p])
        for p in phases
    )


def _metrics(side: Side, phase: str, seconds: float, unit: str) -> dict[str, Metric]:
    work = zip(_RATES, side.measurements[-1].work.get(phase, ()), strict=False)
    metrics = {
        name: Metric(float(amount) / seconds / scale, label or unit, "higher")
        for (name, label, scale), amount in work
        if amount
    }
    for name, metric in side.measurements[-1].metrics.items():
        # Only the first process to compile has no cache to help it.
        combined = max if name == COMPILE else median
        metrics[name] = replace(
            metric,
            value=combined([b.metrics[name].value for b in side.measurements if name in b.metrics]),
        )
    return metrics


def _rates(side: Side, phase: str) -> list[float]:
    """Return the total items a second of each process, or of each team of copies."""
    return [measurement.throughput(phase) for measurement in side.measurements]


def _with_totals(rows: list[Row], sides: Sequence[Side], phase: str) -> list[Row]:
    """Return the rows with their rates summed over each side's copies, and throughput judged."""
    totalled = []
    first = sides[0]
    for row, side in zip(rows, sides, strict=True):
        if row.status == "ok":
            own = _rates(side, phase)
            many = copies(side.task.settings)
            metrics = {
                name: replace(each, value=each.value * many)
                if name in ("gflops", "bandwidth")
                else each
                for name, each in row.metrics.items()
            }
            gain = row.speedup and ratios.paired(rows[0].id, own, _rates(first, phase))
            unit = metrics[THROUGHPUT].unit if THROUGHPUT in metrics else "calls/s"
            metrics[THROUGHPUT] = Metric(median(own), unit, "higher", own, gain)
            if side.task.settings.ranks and (gain or side is first):
                share = (gain.ratio if gain else 1) * copies(first.task.settings) / many
                metrics[EFFICIENCY] = Metric(share, "", "higher")
            row = replace(row, metrics=metrics)
        totalled.append(row)
    return totalled


def _with_printed(rows: list[Row], sides: Sequence[Side]) -> list[Row]:
    """Judge the number that ``--metric`` reads, where a command prints one."""
    judged: list[Row] = []
    for row, side in zip(rows, sides, strict=True):
        if PRINTED in row.metrics:
            own = [each.metrics[PRINTED].value for each in side.measurements]
            metric = replace(row.metrics[PRINTED], samples=own)
            row = replace(row, metrics=row.metrics | {PRINTED: metric})
            if row.speedup:
                gain = ratios.of_logs(rows[0].id, metric_logs(PRINTED, judged[0], row))
                row = with_metric_speedup(row, PRINTED, gain)
        judged.append(row)
    return judged


def _with_efficiencies(rows: list[Row]) -> list[Row]:
    """Add each row's parallel efficiency to its metrics.

    The baseline is the row with the fewest threads, among those that are alike in all else.
    """
    given = {k: {row.settings[k] for row in rows if k in row.settings} for k in SCALED_KNOBS}
    varied = [name for name, counts in given.items() if len(counts) > 1]

    def threads(row: Row) -> int:
        outer = {name for name in varied if name in (*OUTER_KNOBS, "workers")}
        inner = max((row.settings[name] for name in varied if name not in outer), default=1)
        return int(inner * math.prod(row.settings[name] for name in outer))

    alike: dict[str, list[Row]] = {}
    for row in rows:
        if varied and row.seconds and row.device == "cpu" and row.settings.keys() >= set(varied):
            rest = {name: value for name, value in row.settings.items() if name not in varied}
            alike.setdefault(repr((row.backend, rest)), []).append(row)
    found = {}
    for own in alike.values():
        fewest = min(own, key=threads)
        for row in own:
            gain = ratios.interval(time_logs(fewest, row))[0]
            found[row.id] = {
                EFFICIENCY: Metric(gain * threads(fewest) / threads(row), "", "higher")
            }
    return [replace(row, metrics=row.metrics | found.get(row.id, {})) for row in rows]


def _cpu_seconds(side: Side, phase: str) -> dict[str, Metric]:
    """Return a side's CPU time as a metric, if the side's label names its thread counts.

    CPU time is read around whole calls, so only a job's last phase has it.
    """
    used = [each for measurement in side.measurements for each in measurement.cpu_seconds]
    is_whole_call = phase == list(side.measurements[0].samples)[-1]
    has_counts = values(side.task.settings).keys() & set(SCALED_KNOBS)
    is_named = has_counts and side.label.endswith(spell_all(values(side.task.settings)))
    return (
        {CPU_SECONDS: Metric(median(used), "s", "lower")}
        if used and is_whole_call and is_named
        else {}
    )


def rows_of(
    sides: Sequence[Side],
    phase: str,
    workload: str,
    info: JobInfo,
    row_id: Callable[[int], str],
) -> list[Row]:
    """Return a row for each side with samples or an error. The first side is the baseline."""
    rows: list[Row] = []
    baseline: list[float] = []
    for index, side in enumerate(sides):
        fields: dict[str, object] = {"status": "ok"}
        # Where a later process found no room, those before it were measured all the same.
        if side.error is not None and not (side.error.status == "skipped" and side.measurements):
            fields = {"status": side.error.status, "reason": side.error.reason}
        elif not side.measurements:
            continue
        else:
            # Seven digits are more than any clock gives, and halve the file.
            samples = [
                [float(f"{s:.7g}") for s in measurement.samples[phase]]
                for measurement in side.measurements
            ]
            seconds = median(sample for process in samples for sample in process)
            medians = [median(process) for process in samples]
            fields |= {
                "observed": side.measurements[-1].observed,
                "seconds": seconds,
                "samples": samples,
                "peak_bytes": max(measurement.peak_bytes for measurement in side.measurements)
                or None,
                "metrics": _metrics(
                    side, phase, seconds, "samples/s" if info.is_model else "items/s"
                )
                | _cpu_seconds(side, phase),
            }
            if side is sides[0]:
                baseline = medians
            elif baseline:
                fields["speedup"] = ratios.paired(rows[0].id, baseline, medians)
        rows.append(
            Row(
                id=row_id(index),
                environment="e1",
                workload=workload,
                params=side.task.params,
                phase=phase,
                backend=side.task.backend or info.backend or (TORCH if info.is_model else None),
                device=side.task.device,
                label=side.label,
                settings=stored(side.task.settings),
                **fields,  # type: ignore[arg-type]
            )
        )
    shown = [side for side in sides if side.error or side.measurements]
    rows = _with_printed(rows, shown)
    if rows and any(values(side.task.settings, "scaling") for side in sides):
        return _with_totals(rows, shown, phase)
    return _with_efficiencies(rows)


def measurements_of(rows: Sequence[Row]) -> list[Measurement]:
    """Rebuild one side's measurements from its rows, one row for each phase of a job."""
    first = rows[0]
    processes = range(len(rows[0].samples))
    many = copies(from_mapping(first.settings))
    work = {
        row.phase: tuple(
            row.metrics[name].value * (row.seconds or 0) * scale / many
            if name in row.metrics
            else None
            for name, _, scale in _RATES
        )
        for row in rows
    }
    peaks = first.metrics[MEMORY].samples if MEMORY in first.metrics else None
    return [
        Measurement(
            {row.phase: row.samples[at] for row in rows},
            [row.metrics[CPU_SECONDS].value for row in rows if CPU_SECONDS in row.metrics],
            int(peaks[at]) if peaks else first.peak_bytes or 0,
            first.observed,
            work,
            metrics={
                name: Metric(each.samples[at], each.unit, each.better) if each.samples else each
                for name, each in first.metrics.items()
                if name not in _DERIVED
            },
            rates={row.phase: [many / median(row.samples[at])] for row in rows},
        )
        for at in processes
    ]
