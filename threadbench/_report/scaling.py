"""Rows with several instances or ranks: total throughput against latency."""

from __future__ import annotations

from collections.abc import Sequence

from threadbench._records.schema import EFFICIENCY, THROUGHPUT, Row
from threadbench._report import tables, text
from threadbench._report.page import Chart, Dot, Table
from threadbench._settings.catalogue import of_kind
from threadbench._settings.values import spell, spell_all

_KNOBS = of_kind("scaling")


def applies(rows: Sequence[Row]) -> bool:
    return any(knob in row.settings for row in rows for knob in _KNOBS)


def rated(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.status == "ok" and THROUGHPUT in row.metrics]


def conclusion(name: str, rows: Sequence[Row]) -> str | None:
    judged = [(gain, row) for row in rated(rows) if (gain := row.metrics[THROUGHPUT].speedup)]
    if not judged:
        return None
    gain, row = max(judged, key=lambda each: (each[0].verdict == "faster", each[0].ratio))
    baseline = next((each.label for each in rows if each.id == gain.baseline), "the baseline")
    points = {repr(each.params) for each in rows}
    where = f"{row.phase} {spell_all(row.params)}" if len(points) > 1 else row.phase
    latency = text.figures(1 / row.speedup.ratio, 2) if row.speedup else "?"
    sentence = (
        f"{row.label} gives {text.with_interval(gain)} the throughput of {baseline},"
        f" at {latency}× the latency ({where})."
    )
    return (
        f"{name}: {sentence}" if gain.verdict == "faster" else f"{name}: no sure gain. {sentence}"
    )


def table(rows: Sequence[Row]) -> Table:
    knobs = [knob for knob in _KNOBS[::-1] if any(knob in row.settings for row in rows)]
    names = list(dict.fromkeys(name for row in rows for name in row.params))

    def line(row: Row) -> list[str]:
        rate = row.metrics.get(THROUGHPUT)
        efficiency = row.metrics.get(EFFICIENCY)
        rest = spell_all({k: v for k, v in row.settings.items() if k not in _KNOBS})
        where = (word for word in (row.backend, row.device) if word not in (None, "torch", "cpu"))
        return [
            row.phase,
            *(spell(row.settings.get(knob)) for knob in knobs),
            *(spell(row.params.get(name)) for name in names),
            " ".join(filter(None, [*where, rest])),
            tables.peaks(row),
            tables.time(row),
            text.figures(rate.value) if rate else "",
            *tables.judgement(rate.speedup if rate else None),
            f"{efficiency.value:.0%}" if efficiency else "",
        ]

    unit = next((row.metrics[THROUGHPUT].unit for row in rated(rows)), "")
    heading = ["phase", *knobs, *names, "settings", "memory", "latency", f"total {unit}"]
    heading += ["speedup [95%]", "(pairs)", "efficiency"]
    order = tables.phases(rows)
    words = 1 + len(knobs) + len(names)
    lines = [line(row) for row in sorted(rows, key=lambda row: order.index(row.phase))]
    return Table(heading, lines, {0, words, words + 4, words + 5})


def charts(rows: Sequence[Row]) -> list[Chart]:
    """Return a chart of throughput against latency for each phase.

    Each line is one choice of parameters, and each of its dots is a number of copies.
    """
    panels: dict[str, dict[str, list[Dot]]] = {}
    for row in rated(rows):
        rest = {k: v for k, v in row.settings.items() if k not in _KNOBS}
        name = f"{row.backend or ''} {row.device} {spell_all(row.params | rest)}"
        rate = row.metrics[THROUGHPUT]
        seconds = row.seconds or 0
        note = f"{row.label}: {text.figures(rate.value)} {rate.unit} at {text.seconds(seconds)}"
        dots = panels.setdefault(row.phase, {}).setdefault(name.strip(), [])
        dots.append(Dot(float(f"{seconds * 1e3:.3g}"), rate.value, note))
    unit = next((row.metrics[THROUGHPUT].unit for row in rated(rows)), "")
    return [
        Chart(phase, "latency, ms", f"total {unit}", own, "log") for phase, own in panels.items()
    ]
