"""Curves drawn in characters."""

from __future__ import annotations

import math

from threadbench._records.schema import Document
from threadbench._report import text
from threadbench._report.plots import heat_map, series

_HEIGHT = 12
_STYLES = (
    ("o", "gray"),
    ("*", "cyan"),
    ("+", "orange"),
    ("x", "green"),
    ("#", "magenta"),
    ("%", "red"),
)


def _panel(
    title: str, panel: dict[str, list[series.Mark]], names: list[str], width: int, colour: bool
) -> list[str]:
    import plotext

    xs = sorted({mark.x for marks in panel.values() for mark in marks if mark.x is not None})
    if not xs:
        return []
    along = math.log2 if series.doubles(xs) else float
    plotext.terminal.limit(False, False)
    figure = plotext.figure
    figure.clear.all()
    figure.plot_size(width, _HEIGHT)
    logs = [math.log10(mark.y) for marks in panel.values() for mark in marks]
    for name, (symbol, shade) in zip(names, _STYLES, strict=False):
        if marks := panel.get(name):
            points = (
                [(m.x, m.y) for m in marks]
                if marks[0].x is not None
                else [(x, marks[0].y) for x in xs]
            )
            x = [along(x) for x, _ in points]
            y = [math.log10(y) for _, y in points]
            figure.draw(
                figure.signal(x, y, marker=plotext.marker("·", plotext.pixel(shade))).lines()
            )
            figure.draw(figure.signal(x, y, marker=plotext.marker(symbol, plotext.pixel(shade))))
    levels = sorted({min(logs), (min(logs) + max(logs)) / 2, max(logs)})
    figure.ruler("y").ticks(levels, [text.seconds(10**level, 2) for level in levels])
    figure.ruler("x").ticks([along(x) for x in xs], [f"{x:g}" for x in xs])
    figure.title(text.printable(title))
    return str(figure.build().string(colorless=not colour)).rstrip("\n").split("\n")


def curves(document: Document, width: int, colour: bool) -> list[str]:
    """Draw a result for the terminal, and return the lines.

    They hold the curves of up to two phases side by side, or heat maps for a grid of two knobs.
    There are none if no number varies.
    """
    if maps := heat_map.find(document):
        return [text.printable(line) for line in heat_map.lines(maps, width)]
    times = series.curves(document, "time")
    if times.x_name is None:
        return []
    panels = list(times.panels.items())[:2]
    names = list(dict.fromkeys(name for _, panel in panels for name in panel))[: len(_STYLES)]
    each = max(30, min(width, 100) // 2 - 1)
    drawn = [
        lines for title, panel in panels if (lines := _panel(title, panel, names, each, colour))
    ]
    key = "   ".join(f"{symbol} {name}" for name, (symbol, _) in zip(names, _STYLES, strict=False))
    lines = [" ".join(parts).rstrip() for parts in zip(*drawn, strict=False)]
    return [*lines, text.printable(f"time against {times.x_name}:   {key}")]
