"""Numbers with no more digits than were measured, and plain tables."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from threadbench._settings.values import spell

if TYPE_CHECKING:
    from threadbench._records.schema import Metric
    from threadbench._stats.ratios import Speedup

_WIDEST = 100  # an interval around 1 is not printed if the ratio of its ends is above this


def figures(value: float, digits: int = 3) -> str:
    if not 0 < value < math.inf:
        return f"{value:g}"
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.{max(0, digits - 1 - math.floor(math.log10(rounded)))}f}"


def seconds(value: float, digits: int = 3) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if value >= size * (1 - 0.5 * 10**-digits):  # or it rounds to 1,000 of the next unit
            return f"{figures(value / size, digits)} {unit}"
    return f"{figures(value * 1e9, digits)} ns"


def span(value: float) -> str:
    """Format a number of seconds roughly, in seconds, minutes or hours."""
    if value < 90:
        return f"{max(1, round(value))} s"
    return f"{round(value / 60)} min" if value < 5400 else f"{value / 3600:.1f} h"


def size(value: float) -> str:
    return f"{value / 1e9:.1f} GB" if value >= 995e6 else f"{value / 1e6:.0f} MB"


def metric(figure: Metric) -> str:
    return (
        seconds(figure.value)
        if figure.unit == "s"
        else f"{figures(figure.value)} {figure.unit}".strip()
    )


def _precise(speedup: Speedup) -> bool:
    return speedup.low is not None and speedup.high is not None and speedup.high / speedup.low < 1.3


def ratio(speedup: Speedup) -> str:
    return f"{figures(speedup.ratio, 3 if _precise(speedup) and speedup.ratio >= 1 else 2)}×"


def with_interval(speedup: Speedup) -> str:
    """Format a speedup with its interval, rounded outwards so that it never looks tighter."""
    if speedup.low is None or speedup.high is None:
        return ratio(speedup)
    if speedup.high > _WIDEST * speedup.low and speedup.low < 1 < speedup.high:
        return f"{ratio(speedup)} [very wide]"
    places = max(0, (2 if _precise(speedup) else 1) - math.floor(math.log10(speedup.ratio)))
    places = min(places, max(2, places - 1)) if speedup.ratio < 1 else places
    low = math.floor(speedup.low * 10**places)
    high = math.ceil(speedup.high * 10**places)
    ends = (f"{min(end / 10**places, 99999):.{places}f}" for end in (low, high))
    return f"{ratio(speedup)} [{', '.join(ends)}]"


def verdict(speedup: Speedup) -> str:
    return f"{speedup.verdict} ({speedup.pairs})"


def plural(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Escape the control characters in users' text, which a terminal would otherwise obey."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", "\\n")


def where(
    points: Iterable[Mapping[str, object]], every: Sequence[Mapping[str, object]] = ()
) -> str:
    """Describe some of a sweep's points in few words, such as ``batch 1..8``."""
    points = list({repr(point): point for point in points}.values())
    parts = []
    for name in points[0] if points else ():
        here = list(dict.fromkeys(point.get(name) for point in points))
        known = list(dict.fromkeys(point.get(name) for point in every))
        if every and len(known) == 1:
            continue
        first = known.index(here[0]) if here[0] in known else 0
        if len(here) > 2 and known[first : first + len(here)] == here:
            parts.append(f"{name} {spell(here[0])}..{spell(here[-1])}")
        else:
            parts.append(
                f"{name} {','.join(map(spell, here[:12]))}{'...' if len(here) > 12 else ''}"
            )
    return ", ".join(parts)


def table(rows: Sequence[Sequence[str]], left: Collection[int] = ()) -> list[str]:
    """Return rows as lines with aligned columns.

    The first row is the heading. An empty column is left out.
    """
    columns = [(column, max(map(len, column))) for column in zip(*rows, strict=True)]
    cells = [
        [(cell.ljust if at in left else cell.rjust)(width) for cell in column]
        for at, (column, width) in enumerate(columns)
        if any(column[1:])
    ]
    return ["  ".join(line).rstrip() for line in zip(*cells, strict=True)]
