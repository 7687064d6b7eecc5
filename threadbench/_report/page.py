"""A report as data, which each format then writes in its own way. All text in it is plain."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

Lines = list[str]


@dataclass(frozen=True)
class Table:
    heading: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Collection[int] = ()  # the columns of words; the others hold numbers

    def trimmed(self) -> Table:
        """Without the columns that are empty."""
        kept = [at for at in range(len(self.heading)) if any(row[at] for row in self.rows)]
        return Table(
            [self.heading[at] for at in kept],
            [[row[at] for at in kept] for row in self.rows],
            [new for new, at in enumerate(kept) if at in self.left],
        )


@dataclass(frozen=True)
class Code:
    lines: Lines


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    note: str  # shown on hovering
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    x_name: str
    y_name: str
    lines: dict[str, list[Dot]]
    x_scale: str = "linear"  # or "log", "date" (seconds since 1970) or "words"
    words: Lines = field(default_factory=list)  # for that scale, x being an index into them
    marks: list[tuple[float, str]] = field(default_factory=list)  # upright lines, with their names
    unjoined: tuple[str, ...] = ()  # the lines whose dots stand alone


@dataclass(frozen=True)
class Heat:
    title: str
    across: Lines
    down: Lines
    cells: list[list[tuple[str, float] | None]]  # its text, and its shade from -1 to 1


Block = str | Table | Code | Chart | Heat


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    folded: bool = False


@dataclass(frozen=True)
class Page:
    conclusion: str
    sections: Sequence[Section]
