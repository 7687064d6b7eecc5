"""Rows as tables."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import geometric_mean, median

from msgspec.structs import replace

from threadbench._records.schema import CPU_SECONDS, EFFICIENCY, MEMORY, Document, Row
from threadbench._report import text
from threadbench._report.page import Table
from threadbench._settings.values import spell, spell_all
from threadbench._stats.ratios import Speedup


def varying(document: Document) -> list[str]:
    """Return the parameters that differ between rows, and ``batch`` even if it does not."""
    points = [each.params for each in (*document.rows, *document.missing)]  # type: ignore[attr-defined]
    names = dict.fromkeys(name for point in points for name in point)
    return [n for n in names if n == "batch" or len({point.get(n) for point in points}) > 1]


def _by_point(rows: Sequence[Row], phase: str) -> list[dict[str, Row]]:
    """Return one phase's rows by label, for each combination of parameters."""
    points: dict[str, dict[str, Row]] = {}
    for row in rows:
        if row.phase == phase:
            points.setdefault(repr(row.params), {})[row.label] = row
    return list(points.values())


def phases(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(row.phase for row in rows))


def typical_seconds(row: Row) -> float:
    """Return the geometric mean of the median times of a row's processes.

    A speedup is the ratio of two of these means.
    """
    medians = [median(each) for each in row.samples if each and min(each) > 0]
    return geometric_mean(medians) if medians else row.seconds or 0.0


def time(row: Row | None) -> str:
    if row is None or row.seconds is None:
        return "" if row is None else row.status
    return text.seconds(typical_seconds(row), 3 if sum(map(len, row.samples)) > 2 else 2)


def precision(row: Row) -> str:
    """Return a label that says whether a GPU could round float32 products to TF32's 10 bits."""
    states = [each.value for each in row.observed if each.knob == "tf32"]
    return "" if not states else "TF32" if any(states) else "no TF32"


def time_and_precision(row: Row | None) -> str:
    return f"{time(row)} ({precision(row)})" if row and precision(row) else time(row)


def _gpu_cell(row: Row | None) -> str:
    gain = f" {text.ratio(row.speedup)}" if row and row.speedup else ""
    return time_and_precision(row) + gain


def _metric(row: Row | None, name: str) -> str:
    return text.figures(row.metrics[name].value) if row and name in row.metrics else ""


def _unit(rows: Sequence[Row]) -> str:
    return next((r.metrics["throughput"].unit for r in rows if "throughput" in r.metrics), "")


def _own_metrics(rows: Sequence[Row]) -> list[str]:
    """Return the names of the rows' metrics that only some workloads and backends have."""
    usual = {"throughput", "gflops", "bandwidth", EFFICIENCY, CPU_SECONDS, MEMORY}
    return list(dict.fromkeys(name for row in rows for name in row.metrics if name not in usual))


def _own_cells(row: Row | None, names: Sequence[str]) -> list[str]:
    return [text.metric(row.metrics[name]) if row and name in row.metrics else "" for name in names]


def judgement(speedup: Speedup | None) -> list[str]:
    return [text.with_interval(speedup), text.verdict(speedup)] if speedup else ["", ""]


def _telling(rows: Sequence[Row]) -> dict[str, set[str]]:
    """Return, for each workload, the parameters that differ between its rows."""
    firsts: dict[str, Row] = {}
    telling: dict[str, set[str]] = {}
    for row in rows:
        first = firsts.setdefault(row.workload, row)
        different = {name for name, _ in row.params.items() ^ first.params.items()}
        telling.setdefault(row.workload, set()).update(different)
    return telling


def _point(row: Row, telling: dict[str, set[str]]) -> str:
    params = {name: value for name, value in row.params.items() if name in telling[row.workload]}
    return f"{row.workload} {spell_all(params)}".strip()


def titles(rows: Sequence[Row]) -> list[str]:
    """Return a name for each row, leaving out what all the rows of its workload share."""
    telling = _telling(rows)

    def title(row: Row) -> str:
        usual = (row.phase, "run"), (row.backend, "torch"), (row.device, "cpu")
        rest = (word for word, default in usual if word != default)
        return " ".join(filter(None, (_point(row, telling), *rest, row.variant)))

    return [title(row) for row in rows]


def peaks(*rows: Row | None) -> str:
    sizes = [row.peak_bytes for row in rows if row and row.peak_bytes]
    if len(sizes) == 2 and min(sizes) > 995e6:
        return f"{sizes[0] / 1e9:.1f}→{sizes[1] / 1e9:.1f} GB"
    return "→".join(map(text.size, sizes))


def _stock_against_tuned(document: Document) -> Table:
    rows = document.rows
    names = varying(document)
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
        *(extra := _own_metrics(rows)),
        *gpus,
    ]
    lines = []
    for phase in shown:
        for at, point in enumerate([] if folded and phase == "step" else _by_point(rows, phase)):
            stock = point.get("stock")
            tuned = point.get("tuned")
            params = next(iter(point.values())).params
            best = tuned if tuned and tuned.status == "ok" else stock
            step = steps.get(repr(params)) if folded and phase == "backward" else None
            on_gpus = [point.get(label) for label in gpus]
            lines.append(
                [
                    "" if at else phase,
                    *(spell(params.get(name)) for name in names),
                    time(stock),
                    time(tuned),
                    *judgement(tuned.speedup if tuned else None),
                    _metric(best, "throughput"),
                    _metric(None if best and best.backend else best, "gflops"),
                    _metric(best, "bandwidth"),
                    peaks(stock, tuned),
                    text.ratio(step.speedup) if step and step.speedup else "",
                    *_own_cells(best, extra),
                    *map(_gpu_cell, on_gpus),
                ]
            )
    return Table(heading, lines, left={0, len(names) + 3, len(names) + 4})


def _caveat(row: Row) -> str:
    return " (unverified)" if any(each.value is None for each in row.observed) else ""


def row_by_row(rows: Sequence[Row]) -> Table:
    telling = _telling(rows)
    several = len({row.workload for row in rows}) > 1
    own = {name for names in telling.values() for name in names} | {"batch"}
    # One workload's parameters get a column each. Those of several would leave most cells empty.
    names = (
        [] if several else [n for n in dict.fromkeys(n for r in rows for n in r.params) if n in own]
    )
    order = {key: at for at, key in enumerate(dict.fromkeys((r.workload, r.phase) for r in rows))}
    if not several:
        rows = sorted(rows, key=lambda row: order[row.workload, row.phase])
    extra = _own_metrics(rows)
    labelled = not several or any(row.label != "stock" for row in rows)
    heading = ["benchmark", "phase", *names, "settings", "time", "speedup [95%]", "(pairs)"]
    lines = [
        [
            _point(row, telling) if several else "",
            row.phase,
            *(spell(row.params.get(name)) for name in names),
            (row.label if labelled else "") + _caveat(row),
            time_and_precision(row),
            *judgement(row.speedup),
            *(_metric(row, name) for name in ("throughput", "gflops", "bandwidth")),
            peaks(row),
            *_own_cells(row, extra),
            row.reason or "",
        ]
        for row in rows
    ]
    heading += [_unit(rows), "GFLOP/s", "GB/s", "peak", *extra, ""]
    left = {0, 1, *(len(names) + at for at in (2, 4, 5)), len(heading) - 1}
    return Table(heading, lines, left)


def main_table(document: Document) -> Table:
    if any(row.label == "tuned" for row in document.rows):
        return _stock_against_tuned(document)
    return row_by_row([replace(row, reason=None) for row in document.rows])  # the notes have those
