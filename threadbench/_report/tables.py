"""A sweep's rows as tables."""

from __future__ import annotations

from collections.abc import Sequence

from threadbench._records.schema import Document, Row
from threadbench._report import text
from threadbench._settings.knobs import spell


def varying(document: Document) -> list[str]:
    """The parameters that tell rows apart, and the batch in any case."""
    points = [each.params for each in (*document.rows, *document.missing)]  # type: ignore[attr-defined]
    names = dict.fromkeys(name for point in points for name in point)
    return [n for n in names if n == "batch" or len({point.get(n) for point in points}) > 1]


def by_point(rows: Sequence[Row], phase: str) -> list[dict[str, Row]]:
    """One phase's rows, by label, for each combination of parameters."""
    points: dict[str, dict[str, Row]] = {}
    for row in rows:
        if row.phase == phase:
            points.setdefault(repr(row.params), {})[row.label] = row
    return list(points.values())


def phases(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(row.phase for row in rows))


def time(row: Row | None) -> str:
    if row is None or row.seconds is None:
        return "" if row is None else row.status
    return text.seconds(row.seconds, 3 if sum(map(len, row.samples)) > 2 else 2)


def _metric(row: Row | None, name: str) -> str:
    return text.figures(row.metrics[name].value) if row and name in row.metrics else ""


def _unit(rows: Sequence[Row]) -> str:
    return next((r.metrics["throughput"].unit for r in rows if "throughput" in r.metrics), "")


def _speedup(row: Row | None) -> list[str]:
    if row is None or row.speedup is None:
        return ["", ""]
    return [text.with_interval(row.speedup), text.verdict(row.speedup)]


def _peaks(*rows: Row | None) -> str:
    peaks = [row.peak_bytes for row in rows if row and row.peak_bytes]
    if len(peaks) == 2 and min(peaks) > 2e8:
        return f"{peaks[0] / 1e9:.1f}→{peaks[1] / 1e9:.1f} GB"
    return "→".join(map(text.size, peaks))


def _stock_against_tuned(document: Document) -> list[str]:
    rows, names = document.rows, varying(document)
    shown = phases(rows)
    folded = "backward" in shown and "step" in shown  # one call times both
    steps = {repr(row.params): row for row in rows if (row.phase, row.label) == ("step", "tuned")}
    gpus = list(dict.fromkeys(row.label for row in rows if row.device != "cpu"))
    heading = [
        "",
        *names,
        "stock",
        "tuned",
        "speedup [95%]",
        "(pairs)",
        _unit(rows),
        "GFLOP/s",
        "GB/s",
        "peak",
        "step",
        *gpus,
    ]
    lines = [heading]
    for phase in shown:
        for at, point in enumerate([] if folded and phase == "step" else by_point(rows, phase)):
            stock, tuned, params = (
                point.get("stock"),
                point.get("tuned"),
                next(iter(point.values())).params,
            )
            best = tuned if tuned and tuned.status == "ok" else stock
            step = steps.get(repr(params)) if folded and phase == "backward" else None
            on_gpus = [point.get(label) for label in gpus]
            lines.append(
                [
                    "" if at else phase,
                    *(spell(params.get(name)) for name in names),
                    time(stock),
                    time(tuned),
                    *_speedup(tuned),
                    _metric(best, "throughput"),
                    _metric(None if best and best.backend else best, "gflops"),
                    _metric(best, "bandwidth"),
                    _peaks(stock, tuned),
                    text.ratio(step.speedup) if step and step.speedup else "",
                    *(
                        f"{time(r)} {text.ratio(r.speedup)}" if r and r.speedup else time(r)
                        for r in on_gpus
                    ),
                ]
            )
    return text.table(lines, left={0, len(names) + 3, len(names) + 4})


def _row_by_row(document: Document) -> list[str]:
    rows, names = document.rows, varying(document)
    lines = [
        [
            "",
            *names,
            "settings",
            "time",
            "speedup [95%]",
            "(pairs)",
            _unit(rows),
            "GFLOP/s",
            "GB/s",
            "peak",
        ]
    ]
    for phase in phases(rows):
        for at, row in enumerate(row for point in by_point(rows, phase) for row in point.values()):
            unverified = " (unverified)" if any(each.value is None for each in row.observed) else ""
            lines.append(
                [
                    "" if at else phase,
                    *(spell(row.params.get(name)) for name in names),
                    row.label + unverified,
                    time(row),
                    *_speedup(row),
                    _metric(row, "throughput"),
                    _metric(row, "gflops"),
                    _metric(row, "bandwidth"),
                    _peaks(row),
                ]
            )
    return text.table(lines, left={0, len(names) + 1, len(names) + 3, len(names) + 4})


def main_table(document: Document) -> list[str]:
    searched = any(row.label == "tuned" for row in document.rows)
    return _stock_against_tuned(document) if searched else _row_by_row(document)
