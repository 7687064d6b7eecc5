"""Any result as a page."""

from __future__ import annotations

from threadbench._records.schema import Document
from threadbench._report import (
    charts,
    comparison,
    machine,
    notes,
    paste,
    scaling,
    tables,
    text,
    tuning_report,
)
from threadbench._report.conclusion import conclusion
from threadbench._report.page import Block, Code, Page, Section


def _code(lines: list[str]) -> list[Block]:
    return [lines[0], Code([line.removeprefix("  ") for line in lines[1:]])] if lines else []


def page(document: Document, with_charts: bool = False) -> Page:
    if document.kind == "compare":
        return comparison.page(document)
    tuning, measured = document.tuning, any(row.status == "ok" for row in document.rows)
    if document.kind == "tune":
        first, rest = tuning_report.conclusion(document), []
    else:
        first, *rest = conclusion(document)
    sections = [Section("", [*rest, *notes.lines(document)])]
    if tuning and measured:
        sections += [
            Section("", [tuning_report.table(document, tuning)]),
            Section("", tuning_report.gains(tuning)),
            Section("", _code(tuning_report.recipes(document, tuning))),
        ]
    elif document.rows and document.kind != "tune":
        for name in dict.fromkeys(r.workload for r in document.rows if scaling.applies([r])):
            own = [row for row in document.rows if row.workload == name]
            lines = scaling.charts(own) if with_charts else []
            sections.append(Section("", [f"Scaling of {name}:", *lines, scaling.table(own)]))
        sections += [
            Section("Curves", charts.of_rows(document) if with_charts else []),
            Section("", _code(paste.sweep_lines(document))),
            Section(
                text.plural(len(document.rows), "row"),
                [tables.row_by_row(document.rows)],
                folded=all(scaling.applies([row]) for row in document.rows),
            ),
        ]
    if document.trials:
        about = "Trials pick the winner. Each was measured once, so they are no evidence for it."
        drawn = charts.of_trials(document) if with_charts else []
        table = tuning_report.trials(document)
        sections.append(Section("The search", [about, *drawn, table], folded=not with_charts))
    return Page(first, [*sections, Section("Machine", machine.of(document))])
