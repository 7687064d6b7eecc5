"""A sweep on one screen, with its conclusion first."""

from __future__ import annotations

from threadbench._records.schema import Document
from threadbench._report import breakdown, machine, scaling, setups, tables, thread_scaling
from threadbench._report.page import Drawing, Page, Screen, Section
from threadbench._report.pages import notes, paste
from threadbench._report.pages.conclusion import conclusion
from threadbench._report.plots import terminal_curves


def page(document: Document, screen: Screen) -> Page:
    first, *rest = conclusion(document)
    sections = []
    if setups.applies(document):
        sections = [
            Section("", setups.blocks(document, with_chart=False)),
            Section("", paste.as_blocks(paste.sweep_lines(document))),
        ]
    elif any(row.status == "ok" for row in document.rows):
        many = scaling.applies(document.rows)
        curves = terminal_curves.curves(document, screen.width, screen.colour)
        table = scaling.table(document.rows) if many else tables.main_table(document)
        sections = [
            Section("", [table]),
            Section("", thread_scaling.blocks(document)),
            Section("", [Drawing(curves)]),
            Section("", breakdown.blocks(document)),
            Section("", paste.as_blocks(paste.sweep_lines(document))),
        ]
    return Page(
        first, [*sections, Section("", notes.lines(document))], [*rest, *machine.of(document)]
    )
