"""A grid over two knobs as a map, in a figure and in characters."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from threadbench._records.schema import Document, Row
from threadbench._report import text
from threadbench._report.plots import series
from threadbench._settings.catalogue import KNOBS
from threadbench._settings.values import spell_all

_MOST_MAPS = 4  # for each phase


@dataclass(frozen=True)
class HeatMaps:
    """A result's rows as grids over two knobs, one for each phase and choice of other values."""

    across: str
    down: str
    maps: dict[tuple[str, str], dict[tuple[Any, Any], Row]]  # (the rest, phase) -> (x, y) -> row

    def axis(self, at: int) -> list[Any]:
        return sorted({place[at] for cells in self.maps.values() for place in cells})


def find(document: Document) -> HeatMaps | None:
    """Return a result's heat maps, or None unless the only numbers that vary are two knobs."""
    rows = [row for row in document.rows if row.status == "ok" and row.device == "cpu"]
    numeric = series.numeric_axes(rows)
    names = [name for name in KNOBS if name in numeric]
    if len(names) != 2 or len(numeric) != 2:
        return None
    rows = [row for row in rows if all(name in row.settings for name in names)]
    maps: dict[tuple[str, str], dict[tuple[Any, Any], Row]] = {}
    every = [row.params | row.settings for row in rows]
    keys = dict.fromkeys(key for own in every for key in own if key not in names)
    varying = [key for key in keys if any(own.get(key) != every[0].get(key) for own in every)]
    for row, own in zip(rows, every, strict=True):
        rest = spell_all({name: own[name] for name in varying if name in own})
        maps.setdefault((rest, row.phase), {})[own[names[0]], own[names[1]]] = row
    kept = list(dict.fromkeys(rest for rest, _ in maps))[:_MOST_MAPS]
    return (
        HeatMaps(names[0], names[1], {key: cells for key, cells in maps.items() if key[0] in kept})
        if maps
        else None
    )


def speedup_text(row: Row) -> str:
    """Format a row's speedup for a cell, with a question mark if the verdict is unsure."""
    if row.speedup is None:
        return "base"
    return text.ratio(row.speedup) + ("?" if row.speedup.verdict == "unsure" else "")


def log_speedup(row: Row | None) -> float:
    return math.nan if row is None else math.log2(row.speedup.ratio if row.speedup else 1)


def lines(grid: HeatMaps, width: int) -> list[str]:
    """Return the heat maps as lines of text, with as many side by side as fit in ``width``."""
    xs = grid.axis(0)
    ys = grid.axis(1)
    tables = []
    for (rest, phase), cells in grid.maps.items():
        heading = ["", *(f"{grid.across}={x}" for x in xs)]
        body = (
            [
                f"{grid.down}={y}",
                *(speedup_text(cells[x, y]) if (x, y) in cells else "-" for x in xs),
            ]
            for y in ys
        )
        tables.append([f"{phase} {rest}".strip(), *text.table([heading, *body], left={0})])
    each = max(len(line) for table in tables for line in table) + 4
    across = max(1, (width + 4) // each)
    groups = (tables[at : at + across] for at in range(0, len(tables), across))
    drawn = [
        "".join(part.ljust(each) for part in parts).rstrip()
        for group in groups
        for parts in zip(*group, strict=True)
    ]
    return [*drawn, "speedups; ? marks an unsure one"]
