"""A page as GitHub's Markdown."""

from __future__ import annotations

import html
import math
import re

from threadbench._report import text
from threadbench._report.page import Block, Code, Page, Section, Table

COMMENT_CHARACTERS = 60_000  # GitHub refuses a comment of over 65,536
_MARKUP = re.compile(
    r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]|:(?=//|[\w+-]+:)|(?<=www)\."
    r"|^[-+=#]|(?<=^\d)[.)](?= )|(?<=^\d\d)[.)](?= )"
)


def escaped(words: str) -> str:
    """Escape text, so that GitHub sees no markup, link or mention that would notify someone."""
    safe = _MARKUP.sub(r"\\\g<0>", html.escape(text.one_line(words).strip(), quote=False))
    return re.sub(r"@(?=\w)|#(?=\d)", r"\g<0><!-- -->", safe)


def _table(table: Table, room: float) -> str:
    table = table.trimmed()
    rule = ["---" if at in table.left else "--:" for at in range(len(table.heading))]
    lines = [f"| {' | '.join(cells)} |" for cells in (map(escaped, table.heading), rule)]
    for number, row in enumerate(table.rows):
        line = f"| {' | '.join(map(escaped, row))} |"
        if (room := room - len(line) - 1) < 0:
            lines += ["", f"{len(table.rows) - number} more rows do not fit in a comment."]
            break
        lines.append(line)
    return "\n".join(lines)


def _block(block: Block, room: float) -> str:
    if isinstance(block, Table):
        return _table(block, room)
    if isinstance(block, Code):
        code = "\n".join(map(text.one_line, block.lines))
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", code)))
        return f"{fence}\n{code}\n{fence}"
    return escaped(block) if isinstance(block, str) else ""


def _section(section: Section, room: float, fold: bool) -> str:
    body = "\n\n".join(filter(None, (_block(block, room) for block in section.blocks)))
    if not (body and section.title):
        return body
    if fold or section.folded:
        title = html.escape(text.one_line(section.title))
        return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"
    return f"### {escaped(section.title)}\n\n{body}"


def write(page: Page, as_comment: bool = False) -> str:
    """Return a page as Markdown.

    With ``as_comment``, every titled section is folded, and tables are cut to the length that
    GitHub allows in a comment.
    """
    parts = [f"**{escaped(page.conclusion)}**"]
    for section in page.sections:
        room = COMMENT_CHARACTERS - sum(map(len, parts)) if as_comment else math.inf
        parts.append(_section(section, room, as_comment))
    return "\n\n".join(filter(None, parts))
