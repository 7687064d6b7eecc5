"""Judging a result's rows together."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from threadbench._records.schema import THROUGHPUT, Row
from threadbench._stats.ratios import Speedup, corrected


def with_metric_speedup(row: Row, name: str, speedup: Speedup) -> Row:
    return replace(row, metrics=row.metrics | {name: replace(row.metrics[name], speedup=speedup)})


def with_corrections(rows: Sequence[Row]) -> list[Row]:
    """Times are corrected among times, and throughputs among throughputs."""
    times = iter(corrected([row.speedup for row in rows if row.speedup]))
    judged = [replace(row, speedup=next(times)) if row.speedup else row for row in rows]
    rates = {
        at: speedup
        for at, row in enumerate(rows)
        if THROUGHPUT in row.metrics and (speedup := row.metrics[THROUGHPUT].speedup)
    }
    for at, speedup in zip(rates, corrected(list(rates.values())), strict=True):
        judged[at] = with_metric_speedup(judged[at], THROUGHPUT, speedup)
    return judged
