"""A page for the terminal."""

from __future__ import annotations

from threadbench._report import text
from threadbench._report.page import Block, Code, Drawing, Page, Table

_SCREEN_ROWS = 30


def _table_lines(table: Table) -> list[str]:
    cells = [[text.one_line(cell) for cell in row] for row in (table.heading, *table.rows)]
    return text.table(cells, table.left)


def _lines(block: Block, whole: bool) -> list[str]:
    if isinstance(block, Table):
        if whole or len(block.rows) <= _SCREEN_ROWS + 1:
            return _table_lines(block)
        first = Table(block.heading, block.rows[:_SCREEN_ROWS], block.left)
        rest = f"... and {len(block.rows) - _SCREEN_ROWS} more, which `threadbench report` shows"
        return [*_table_lines(first), rest]
    if isinstance(block, Drawing):
        return block.lines
    if isinstance(block, Code):
        return [f"  {text.one_line(line)}" for line in block.lines]
    return [text.one_line(block)] if isinstance(block, str) else []


def write(page: Page, whole: bool = True) -> str:
    """Return a page as plain text. Unless ``whole`` is set, it keeps to about one screen."""
    parts = ["\n".join(map(text.one_line, [page.conclusion, *page.byline]))]
    for section in page.sections:
        lines = [line for block in section.blocks for line in _lines(block, whole)]
        if lines and (whole or not section.folded):
            title = [f"{text.one_line(section.title)}:"] if whole and section.title else []
            parts.append("\n".join(title + lines))
    return "\n\n".join(parts)
