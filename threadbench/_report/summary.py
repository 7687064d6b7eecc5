"""A result on one screen, with its conclusion first."""

from __future__ import annotations

from threadbench._records.schema import Document
from threadbench._report import (
    machine,
    notes,
    outline,
    paste,
    plain,
    scaling,
    tables,
    terminal_curves,
    text,
)
from threadbench._report.conclusion import conclusion


def _blocks(*blocks: list[str]) -> list[str]:
    return [text.printable("\n".join(block)) for block in blocks]


def summary(document: Document, width: int = 100, colour: bool = False) -> str:
    if len(kinds := machine.apart(document)) > 1:
        return "\n\n".join(
            f"On {text.one_line(kind)}:\n{summary(own, width, colour)}"
            for kind, own in kinds.items()
        )
    if document.kind != "sweep":
        return plain.write(outline.page(document), whole=False)
    blocks = _blocks([*conclusion(document), *machine.of(document)])
    if any(row.status == "ok" for row in document.rows):
        many = scaling.applies(document.rows)
        table = scaling.table(document.rows) if many else tables.main_table(document)
        blocks += [
            *_blocks(plain.table_lines(table)),
            "\n".join(terminal_curves.curves(document, width, colour)),
            *_blocks(paste.sweep_lines(document)),
        ]
    return "\n\n".join(filter(None, blocks + _blocks(notes.lines(document))))
