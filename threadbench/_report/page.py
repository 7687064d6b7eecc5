"""A report as data, which each format then writes in its own way. All text in it is plain."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Lines = list[str]


@dataclass(frozen=True)
class Table:
    """Cells of text under a heading."""

    heading: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Collection[int] = ()  # the columns of words; the others hold numbers

    def trimmed(self) -> Table:
        """Return the table without its empty columns."""
        kept = [at for at in range(len(self.heading)) if any(row[at] for row in self.rows)]
        return Table(
            [self.heading[at] for at in kept],
            [[row[at] for at in kept] for row in self.rows],
            [new for new, at in enumerate(kept) if at in self.left],
        )


@dataclass(frozen=True)
class Code:
    """A block of lines for the reader to paste, such as shell commands."""

    lines: Lines


@dataclass(frozen=True)
class Dot:
    """A point of a chart, with its interval."""

    x: float
    y: float
    note: str  # shown on hovering
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Chart:
    """Named lines over two axes."""

    title: str
    x_name: str
    y_name: str
    lines: dict[str, list[Dot]]
    x_scale: str = "linear"  # or "log", "date" (seconds since 1970) or "words"
    words: Lines = field(default_factory=list)  # the "words" scale's labels, indexed by x
    marks: list[tuple[float, str]] = field(default_factory=list)  # upright lines, with their names
    unjoined: tuple[str, ...] = ()  # the lines whose dots stand alone


@dataclass(frozen=True)
class Heat:
    """A grid of shaded cells."""

    title: str
    across: Lines
    down: Lines
    cells: list[list[tuple[str, float] | None]]  # its text, and its shade from -1 to 1


@dataclass(frozen=True)
class Drawing:
    """Lines that a terminal shows as they are, colours included. Other formats omit them."""

    lines: Lines


Block = str | Table | Code | Chart | Heat | Drawing


@dataclass(frozen=True)
class Section:
    """A titled part of a report. If ``folded``, its blocks are shown only on request."""

    title: str
    blocks: Sequence[Block]
    folded: bool = False


@dataclass(frozen=True)
class Page:
    """A report: its conclusion, and then its sections."""

    conclusion: str
    sections: Sequence[Section]
    byline: Sequence[str] = ()  # what a terminal shows right under the conclusion


class Screen(NamedTuple):
    """A terminal's width, and whether it shows colour."""

    width: int = 100
    colour: bool = False
