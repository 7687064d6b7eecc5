"""Laying out any result as a report's ``Page``."""

from __future__ import annotations

from threadbench._records.schema import Document
from threadbench._report import (
    breakdown,
    machine,
    scaling,
    setups,
    tables,
    text,
    thread_scaling,
    thread_splits,
)
from threadbench._report.page import Page, Section
from threadbench._report.pages import (
    charts,
    comparison,
    model_knobs,
    notes,
    paste,
    recipes,
    tuning_report,
)
from threadbench._report.pages.conclusion import conclusion


def page(document: Document, with_charts: bool = False) -> Page:
    if document.kind == "compare":
        return comparison.page(document)
    tuning = document.tuning
    measured = any(row.status == "ok" for row in document.rows)
    if document.kind == "tune":
        first = tuning_report.conclusion(document)
        rest = []
    else:
        first, *rest = conclusion(document)
    sections = [Section("", [*rest, *notes.lines(document)])]
    if tuning and measured:
        sections += [
            Section("", [tuning_report.table(document, tuning)]),
            Section("", tuning_report.gains(tuning)),
            Section("", setups.blocks(document, with_charts)),
            Section("", model_knobs.blocks(document, tuning)),
            Section("", paste.as_blocks(recipes.lines(document, tuning))),
        ]
    elif document.kind == "sweep" and setups.applies(document):
        sections += [
            Section("", setups.blocks(document, with_charts)),
            Section("", paste.as_blocks(paste.sweep_lines(document))),
        ]
    elif document.rows and document.kind != "tune":
        for name in dict.fromkeys(r.workload for r in document.rows if scaling.applies([r])):
            own = [row for row in document.rows if row.workload == name]
            lines = scaling.charts(own) if with_charts else []
            sections.append(Section("", [f"Scaling of {name}:", *lines, scaling.table(own)]))
        splits = thread_splits.blocks(document) if document.kind == "run" else []
        sections += [
            Section("", splits),
            Section(
                "Scaling with threads",
                thread_scaling.blocks(document, with_charts),
                folded=bool(splits) and not with_charts,
            ),
            Section("Curves", charts.of_rows(document) if with_charts and not splits else []),
            Section(
                "",
                [
                    *breakdown.blocks(document),
                    *(charts.of_breakdowns(document) if with_charts else []),
                ],
            ),
            Section("", paste.as_blocks(paste.sweep_lines(document))),
            Section(
                text.plural(len(document.rows), "row"),
                [tables.row_by_row(document.rows)],
                folded=bool(splits) or all(scaling.applies([row]) for row in document.rows),
            ),
        ]
    if document.trials:
        about = "Trials pick the winner. Each was measured once, so they are no evidence for it."
        drawn = charts.of_trials(document) if with_charts else []
        table = tuning_report.trials(document)
        sections.append(Section("The search", [about, *drawn, table], folded=not with_charts))
    return Page(first, [*sections, Section("Machine", machine.of(document))])
