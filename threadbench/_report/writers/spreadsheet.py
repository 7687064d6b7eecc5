"""Rows as CSV, in seconds and bytes, with a column for each parameter, knob and metric."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Mapping

from msgspec.structs import asdict

from threadbench._records.cells import as_text
from threadbench._records.schema import Document, Row
from threadbench._report import tables
from threadbench._settings.values import spell
from threadbench._stats.ratios import Speedup

_OF_ROW = ("id", "workload", "phase", "backend", "device", "label", "variant", "status", "reason")
_OF_SPEEDUP = ("speedup", "low", "high", "verdict", "pairs", "paired", "baseline")
_COLUMNS = (
    "file",
    "created",
    "commit",
    "host",
    "machine",
    *_OF_ROW,
    "seconds",
    "peak_bytes",
    *_OF_SPEEDUP,
)


def _speedup(speedup: Speedup | None, prefix: str = "") -> dict[str, object]:
    known = asdict(speedup) | {"speedup": speedup.ratio} if speedup else {}
    return {prefix + name: known[name] for name in _OF_SPEEDUP if known}


def _fields(row: Row) -> Iterator[tuple[str, object]]:
    yield from ((name, getattr(row, name)) for name in (*_OF_ROW, "seconds", "peak_bytes"))
    yield from _speedup(row.speedup).items()
    if precision := tables.precision(row):
        yield "gpu_precision", precision
    yield from ((f"params.{name}", value) for name, value in row.params.items())
    yield from ((f"settings.{name}", value) for name, value in row.settings.items())
    for name, metric in row.metrics.items():
        yield f"metrics.{name}", metric.value
        yield from _speedup(metric.speedup, f"metrics.{name}.").items()


def records(results: Mapping[str, Document]) -> tuple[list[str], list[dict[str, object]]]:
    """Return the names of all the columns, and a flat record for each row."""
    lines = []
    for name, document in results.items():
        for row in document.rows:
            place = document.environments[row.environment]
            about = name, document.created, place.commit, place.host, place.machine.model
            lines.append(dict([*zip(_COLUMNS, about, strict=False), *_fields(row)]))
    further = sorted({key for line in lines for key in line}.difference(_COLUMNS))
    return [*_COLUMNS, *further], lines


def write(results: Mapping[str, Document]) -> str:
    columns, lines = records(results)
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, columns)
    writer.writerow({name: as_text(name) for name in writer.fieldnames})
    for line in lines:
        knobs = {key: spell(value) for key, value in line.items() if key.startswith("settings.")}
        writer.writerow({key: as_text(value) for key, value in (line | knobs).items()})
    return buffer.getvalue()
