"""Judging a result's rows together, with pooled noise and corrections for many comparisons."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from statistics import median

from msgspec.structs import replace

from threadbench._records.schema import PRINTED, THROUGHPUT, Row
from threadbench._stats import noise, ratios
from threadbench._stats.ratios import Speedup

_Logs = Callable[[Row, Row], list[float]]  # from a baseline and a row, one for each pair


def with_metric_speedup(row: Row, name: str, speedup: Speedup) -> Row:
    return replace(row, metrics=row.metrics | {name: replace(row.metrics[name], speedup=speedup)})


def time_logs(baseline: Row, row: Row) -> list[float]:
    return ratios.logs_of([*map(median, baseline.samples)], [*map(median, row.samples)])


def metric_logs(name: str, baseline: Row, row: Row) -> list[float]:
    """Return, for each pair, the log of how much better the row is in a metric."""
    before, after = (each.metrics[name].samples or [] for each in (baseline, row))
    is_rate = row.metrics[name].better == "higher"
    return ratios.logs_of(after, before) if is_rate else ratios.logs_of(before, after)


def _series(row: Row) -> Hashable:
    """Return a key for rows that are assumed equally noisy: those of one search or one grid."""
    is_searched = row.label in ("tuned", "threads")
    return row.environment, row.workload, row.device, row.backend, is_searched and row.label


def _call(row: Row) -> Hashable:
    """Return a key for the call that a row timed. A model's backward and step rows share one."""
    return row.label, repr(row.params), "step" if row.phase == "backward" else row.phase


def _judged(rows: Sequence[Row], speedups: dict[int, Speedup], logs_of: _Logs) -> list[Speedup]:
    """Recompute ``speedups``, keyed by row index, with pooled noise and corrected verdicts."""
    by_id = {row.id: row for row in rows}
    logs = {
        at: own
        for at, each in speedups.items()
        if each.baseline in by_id and (own := logs_of(by_id[each.baseline], rows[at]))
    }
    series: dict[Hashable, dict[Hashable, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at in logs:
        series[_series(rows[at])][_call(rows[at])].append(at)
    shared = dict(speedups)
    for calls in series.values():
        noises = {
            call: noise.of_twins([noise.of_logs(logs[at]) for at in places])
            for call, places in calls.items()
        }
        for call, borrowed in noise.pooled_from_others(noises).items():
            for at in calls[call]:
                shared[at] = ratios.of_logs(speedups[at].baseline, logs[at], borrowed)
    return ratios.corrected(list(shared.values()))


def judged_together(rows: Sequence[Row]) -> list[Row]:
    """Return the rows with pooled noise, and with verdicts corrected for many comparisons.

    Times are judged among times, and each metric among its own kind.
    """
    judged = list(rows)
    times = {at: row.speedup for at, row in enumerate(rows) if row.speedup}
    for at, speedup in zip(times, _judged(rows, times, time_logs), strict=True):
        judged[at] = replace(judged[at], speedup=speedup)
    for name in (THROUGHPUT, PRINTED):
        gains = {
            at: gain
            for at, row in enumerate(rows)
            if name in row.metrics and (gain := row.metrics[name].speedup)
        }
        for at, gain in zip(gains, _judged(rows, gains, partial(metric_logs, name)), strict=True):
            judged[at] = with_metric_speedup(judged[at], name, gain)
    return judged
