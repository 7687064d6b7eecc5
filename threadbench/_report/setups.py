"""A table and a chart of the configurations (set-ups) of a command judged on printed numbers."""

from __future__ import annotations

from statistics import median
from typing import NamedTuple

from threadbench._records.limits import PrintedLimit, in_unit, label_of
from threadbench._records.schema import LOAD_CPUS, PRINTED, TAIL_LATENCY, Document, Metric
from threadbench._report import tables, text
from threadbench._report.page import Block, Chart, Dot, Table
from threadbench._settings.values import spell_all
from threadbench._stats.ratios import Speedup

WITHIN, BEYOND = "keeps the limits", "breaks a limit"


class Setup(NamedTuple):
    """One choice of parameters and knobs, with the median of each number over its runs."""

    name: str
    runs: int
    figures: dict[str, Metric]
    speedup: Speedup | None = None


def limits(document: Document) -> list[PrintedLimit]:
    return [PrintedLimit.parse(each) for each in document.asked.require or ()]


def applies(document: Document) -> bool:
    return bool(document.asked.metric or limits(document)) and bool(of(document))


def of(document: Document) -> list[Setup]:
    """Return the set-ups that were measured: from all runs of a tune, or the rows of a sweep."""
    if not document.tuning:
        names = tables.varying(document)
        return [
            Setup(
                spell_all({name: row.params.get(name) for name in names} | row.settings) or "stock",
                len(row.samples),
                row.metrics,
                row.metrics[PRINTED].speedup if PRINTED in row.metrics else None,
            )
            for row in document.rows
            if row.status == "ok"
        ]
    runs: dict[str, list[dict[str, Metric]]] = {}
    for run in document.tuning.runs:
        runs.setdefault(spell_all(run.point) or "stock", []).append(run.metrics)
    return [
        Setup(
            name,
            len(own),
            {
                key: Metric(median(m[key].value for m in own if key in m), each.unit, each.better)
                for key, each in own[0].items()
            },
        )
        for name, own in runs.items()
    ]


def keeps_limits(document: Document, figures: dict[str, Metric]) -> bool:
    return all(
        each.allows(own.value, own.unit)
        for each in limits(document)
        if (own := figures.get(each.pattern))
    )


def _columns(document: Document, setups: list[Setup]) -> dict[str, str]:
    """Return the column heading for each metric, that of ``--metric`` first."""
    patterns = {PRINTED: document.asked.metric or ""}
    patterns |= {each.pattern: each.pattern for each in limits(document)}
    patterns |= {TAIL_LATENCY: TAIL_LATENCY}
    known = setups[0].figures
    return {
        name: label_of(pattern) + f" ({known[name].unit})" * bool(known[name].unit)
        for name, pattern in patterns.items()
        if name in known
    }


def table(document: Document) -> Table:
    setups = of(document)
    columns = _columns(document, setups)
    lines = [
        [
            str(number),
            *(text.figures(e.figures[name].value) if name in e.figures else "" for name in columns),
            *tables.judgement(e.speedup),
            str(e.runs),
            e.name,
            "" if keeps_limits(document, e.figures) else BEYOND,
        ]
        for number, e in enumerate(setups, 1)
    ]
    heading = ["", *columns.values(), "gain [95%]", "(pairs)", "runs", "set-up", ""]
    return Table(heading, lines, {len(columns) + at for at in (1, 2, 4, 5)})


def chart(document: Document) -> Chart | None:
    """Return a chart of the metric against the first limited number, such as tail latency."""
    setups = of(document) if applies(document) else []
    columns = _columns(document, setups) if setups else {}
    if len(columns) < 2 or PRINTED not in columns:
        return None
    across = list(columns)[1]
    lines: dict[str, list[Dot]] = {}
    for number, each in enumerate(setups, 1):
        if {across, PRINTED} <= each.figures.keys():
            x, y = (float(f"{each.figures[name].value:.3g}") for name in (across, PRINTED))
            kind = WITHIN if keeps_limits(document, each.figures) else BEYOND
            lines.setdefault(kind, []).append(Dot(x, y, f"{number}: {each.name}"))
    unit = setups[0].figures[across].unit
    marks = [
        (in_unit(each.bound, each.unit, unit), f"limit {each.condition}")
        for each in limits(document)
        if each.pattern == across
    ]
    title = f"{columns[PRINTED]} against {columns[across]}"
    return Chart(title, columns[across], columns[PRINTED], lines, marks=marks, unjoined=(*lines,))


def blocks(document: Document, with_chart: bool) -> list[Block]:
    if not applies(document):
        return []
    wanted = " and ".join(f"{label_of(e.pattern)} {e.condition}" for e in limits(document))
    about = "Each set-up that was run, with the median of its runs."
    drawn = [chart(document)] if with_chart else []
    return [
        about + f" The limit is {wanted}." * bool(wanted),
        table(document),
        *filter(None, drawn),
    ]


def conclusion(document: Document, name: str) -> str:
    """Return a sentence that names a sweep's best configuration within the ``--require`` limits.

    Medians are compared, since only configurations with the same parameters were run in pairs.
    """
    setups = [each for each in of(document) if keeps_limits(document, each.figures)]
    if not setups:
        return f"{name}: no set-up keeps the limits."
    if PRINTED not in setups[0].figures:
        return f"{name}: {len(setups)} of {len(of(document))} set-ups keep the limits."
    pick = max if setups[0].figures[PRINTED].better == "higher" else min
    best = pick(setups, key=lambda each: each.figures[PRINTED].value)
    figure = f"{label_of(document.asked.metric or PRINTED)} {text.metric(best.figures[PRINTED])}"
    within = " within the limits" if limits(document) else ""
    return f"{name}: the best median{within} is {figure}, with {best.name}."


def load_warning(document: Document) -> list[str]:
    used = [row.metrics[LOAD_CPUS].value for row in document.rows if LOAD_CPUS in row.metrics]
    if not used:
        return []
    return [
        f"The load generator took {max(used):.0%} of a CPU from the service, which needed it."
        " For figures free of that, send the load from another machine, as with --load 'ssh ...'."
    ]
