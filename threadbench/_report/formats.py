"""Choosing a report's format, and writing results in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from threadbench._errors import unknown
from threadbench._records.schema import Document
from threadbench._report import machine, text
from threadbench._report.page import Page, Screen, Section
from threadbench._report.pages import outline, summary
from threadbench._report.writers import markdown, plain, spreadsheet

SUFFIXES = {".txt": "table", ".md": "markdown", ".csv": "csv", ".html": "html"}


def checked(name: str) -> str:
    if name not in SUFFIXES.values():
        raise unknown("format", name, SUFFIXES.values())
    return name


def _written(page: Page, name: str, as_comment: bool = False) -> str:
    if name == "html":
        from threadbench._report.writers import web

        return web.write(page)
    return (plain.write(page) if name == "table" else markdown.write(page, as_comment)) + "\n"


def on_screen(document: Document, screen: Screen) -> str:
    """Return a run's final text: its conclusion, and a sweep's table or one screenful."""
    parts = []
    for kind, own in machine.apart(document).items():
        is_sweep = own.kind == "sweep"
        written = plain.write(
            summary.page(own, screen) if is_sweep else outline.page(own), is_sweep
        )
        parts.append(f"On {text.one_line(kind)}:\n{written}" if kind else written)
    return "\n\n".join(parts)


def in_notebook(document: Document) -> str:
    from threadbench._report.writers import web

    is_sweep = document.kind == "sweep"
    return web.for_notebook(
        summary.page(document, Screen()) if is_sweep else outline.page(document)
    )


def report(results: Mapping[str, Document], name: str) -> str:
    """Return the report of one result, or of several in turn, in the format ``name``."""
    if checked(name) == "csv":
        return spreadsheet.write(results)
    results = {
        " on ".join(filter(None, (file, kind))): own
        for file, document in results.items()
        for kind, own in machine.apart(document).items()
    }
    if len(results) == 1:
        (document,) = results.values()
        if name == "table" and document.kind == "sweep":
            return on_screen(document, Screen()) + "\n"
        return _written(outline.page(document, name == "html"), name, document.kind == "compare")
    sections: list[Section] = []
    for file, document in results.items():
        page = outline.page(document, name == "html")
        sections += [Section(file, [page.conclusion]), *page.sections]
    return _written(Page(f"{text.plural(len(results), 'result')}.", sections), name)


def over_time(results: Mapping[str, Document], problems: Sequence[str], name: str) -> str:
    if checked(name) == "csv":
        return spreadsheet.write(results)
    from threadbench._report.pages import history

    return _written(history.page(results, problems, name == "html"), name)
