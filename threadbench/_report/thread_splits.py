"""For a suite over thread knobs: the best way to split the cores, and what limiting BLAS gains."""

from __future__ import annotations

from threadbench._builtin.suites.threads import CUDA_SUFFIX
from threadbench._records.schema import Document, Row
from threadbench._records.verdicts import time_logs
from threadbench._report import tables, text
from threadbench._report.page import Block, Table
from threadbench._settings.catalogue import SCALED_KNOBS
from threadbench._settings.values import spell_all
from threadbench._stats import ratios

_INNER_KNOBS = ("blas", "intra_op")


def _counts(row: Row) -> str:
    return spell_all({name: row.settings[name] for name in SCALED_KNOBS if name in row.settings})


def _fastest(rows: list[Row], on_gpu: Row | None) -> list[str]:
    """Return the table line for a benchmark's fastest split.

    The gain is over the benchmark's first row, which has the fewest threads.
    """
    best = min(rows[1:], key=tables.typical_seconds)
    is_sure = best.speedup and best.speedup.verdict == "faster"
    return [
        best.workload,
        best.phase,
        _counts(best) if is_sure else f"no sure gain over {_counts(rows[0])}",
        tables.time(best),
        *tables.judgement(best.speedup),
        tables.time_and_precision(on_gpu),
    ]


def _fitting(rows: list[Row], cpus: int) -> list[Row]:
    """Return the rows whose threads fit the CPUs, or all rows if fewer than two do."""
    fitting = [
        row
        for row in rows
        if row.settings.get("workers", 1) * max(row.settings.get(k, 1) for k in _INNER_KNOBS)
        <= cpus
    ]
    return fitting if len(fitting) > 1 else rows


def _gain_of_limiting(rows: list[Row]) -> list[str] | None:
    """Return the table line for what limiting each worker's threads gains, or None.

    At the largest number of workers, it compares giving each all the threads with giving each its
    share.
    """
    most = max(row.settings.get("workers", 1) for row in rows)
    own = [row for row in rows if row.settings.get("workers") == most > 1]
    knob = next((k for k in _INNER_KNOBS if own and all(k in row.settings for row in own)), None)
    if knob is None or len(own) < 2:
        return None
    limited, *_, free = sorted(own, key=lambda row: row.settings[knob])
    gain = ratios.of_logs(free.id, time_logs(free, limited))
    change = f"{knob} {free.settings[knob]} → {limited.settings[knob]}"
    times = tables.time(free), tables.time(limited)
    return [free.workload, free.phase, str(most), change, *times, *tables.judgement(gain)]


def blocks(document: Document) -> list[Block]:
    """Return the tables of the fastest splits and of what limiting the threads gains.

    There are none unless some benchmark compares several workers with and without a limit.
    """
    groups: dict[tuple[str, str, str], list[Row]] = {}
    for row in document.rows:
        if row.seconds:
            groups.setdefault((row.workload, row.phase, repr(row.params)), []).append(row)
    compared = [rows for rows in groups.values() if len(rows) > 1 and all(map(_counts, rows))]
    limits = list(filter(None, map(_gain_of_limiting, compared)))
    if not limits:
        return []
    on_gpus = {key[:2]: rows[0] for key, rows in groups.items() if rows[0].device != "cpu"}
    cpus = document.environments["e1"].machine.cpu_budget
    fastest = [
        _fastest(_fitting(rows, cpus), on_gpus.get((rows[0].workload + CUDA_SUFFIX, rows[0].phase)))
        for rows in compared
    ]
    judged = ["speedup [95%]", "(pairs)"]
    budget = text.plural(cpus, "CPU")
    return [
        f"The fastest way to split {budget}, and its speedup over the fewest threads:",
        Table(["benchmark", "phase", "split", "time", *judged, "cuda"], fastest, {0, 1, 2, 4, 5}),
        "What limiting the threads inside each worker gains:",
        Table(
            ["benchmark", "phase", "workers", "limit", "unlimited", "limited", *judged],
            limits,
            {0, 1, 3, 6, 7},
        ),
    ]
