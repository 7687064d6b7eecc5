"""A comparison as a page: one line of verdict, the rows that changed, and the rest folded."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from threadbench._records.schema import MEMORY, THROUGHPUT, Document, Row
from threadbench._report import machine, tables, text
from threadbench._report.page import Page, Section, Table
from threadbench._report.pages import notes
from threadbench._stats.ratios import CHANGED, Speedup

Pair = tuple[Row, Row]
_MEMORY_WORDS = {"faster": "less", "slower": "more", "same": "same", "unsure": "unsure"}


def pairs_of(document: Document) -> list[Pair]:
    by_id = {row.id: row for row in document.rows}
    judged = ((row.speedup.baseline, row) for row in document.rows if row.speedup)
    return [(by_id[baseline], row) for baseline, row in judged if baseline in by_id]


def _memory(row: Row) -> Speedup | None:
    return row.metrics[MEMORY].speedup if MEMORY in row.metrics else None


def _throughput(row: Row) -> str:
    """Format a row's gain in total throughput, which is judged where a side has several copies."""
    gain = row.metrics[THROUGHPUT].speedup if THROUGHPUT in row.metrics else None
    return f"{text.with_interval(gain)} {gain.verdict}" if gain else ""


def _verdicts(row: Row) -> set[str]:
    return {each.verdict for each in (row.speedup, _memory(row)) if each}


def has_regression(document: Document) -> bool:
    return any("slower" in _verdicts(row) for row in document.rows)


def _inverted(speedup: Speedup) -> Speedup:
    low, high = (end and 1 / end for end in (speedup.high, speedup.low))
    return replace(speedup, ratio=1 / speedup.ratio, low=low, high=high)


def _times(speedup: Speedup) -> str:
    """Format a speedup as a ratio of at least 1, for a sentence that gives the direction."""
    return text.with_interval(speedup if speedup.ratio >= 1 else _inverted(speedup))


def _one_row(first: str, second: str, row: Row) -> str:
    speedup = row.speedup
    memory = _memory(row)
    assert speedup is not None
    figures = f"{text.with_interval(speedup)}, {text.plural(speedup.pairs, 'pair')}"
    if speedup.verdict in CHANGED:
        words = f"{second} is {_times(speedup)} {speedup.verdict} than {first}"
    elif speedup.verdict == "same":
        words = f"{second} takes the same time as {first} ({figures})"
    else:
        words = f"It is not clear whether {second} differs from {first} in time ({figures})"
    if memory and memory.verdict in CHANGED:
        words += f". It needs {_times(memory)} {_MEMORY_WORDS[memory.verdict]} memory"
    return f"{words}."


def sides(document: Document) -> tuple[str, str]:
    names = document.asked.sides
    first, second = names if isinstance(names, list) and len(names) == 2 else "ab"
    return str(first), str(second)


def conclusion(document: Document, pairs: Sequence[Pair]) -> str:
    first, second = sides(document)
    failed = sum(row.status == "failed" for row in document.rows)
    ending = f" {text.plural(failed, 'row')} failed." if failed else ""
    if not pairs:
        return f"{second} could not be compared with {first}.{ending}"
    if len(pairs) == 1:
        return _one_row(first, second, pairs[0][1]) + ending
    times = Counter[str](row.speedup.verdict for _, row in pairs if row.speedup)
    peaks = Counter[str](memory.verdict for _, row in pairs if (memory := _memory(row)))
    changes = [f"{times[word]} {word}" for word in ("slower", "faster") if times[word]]
    changes += [f"{peaks[w]} with {_MEMORY_WORDS[w]} memory" for w in CHANGED[::-1] if peaks[w]]
    rest = [f"{times[word]} {word}" for word in ("same", "unsure") if times[word]]
    counts = "; ".join(filter(None, (", ".join(changes) or "no change found", ", ".join(rest))))
    return f"{second} against {first}, {len(pairs)} rows: {counts}.{ending}"


def _table(document: Document, pairs: Sequence[Pair], names: dict[str, str]) -> Table:
    def line(first: Row, second: Row) -> list[str]:
        memory = _memory(second)
        return [
            names[first.id],
            tables.time(first),
            tables.time(second),
            *tables.judgement(second.speedup),
            tables.peaks(first, second),
            _MEMORY_WORDS[memory.verdict] if memory and memory.verdict in CHANGED else "",
            _throughput(second),
        ]

    columns = [
        name if len(name) <= 24 else word for name, word in zip(sides(document), "ab", strict=True)
    ]
    heading = ["benchmark", *columns, "speedup [95%]", "verdict (pairs)", "peak", "memory"]
    return Table([*heading, "throughput"], [line(*pair) for pair in pairs], left={0, 3, 4, 6, 7})


def _proof(document: Document) -> list[str]:
    """Return a line for each git revision that names the files it was seen to import."""
    files: dict[tuple[str, str], set[str]] = {}
    for row in document.rows:
        for each in row.observed:
            if each.knob == "imported" and isinstance(each.value, list) and each.value:
                commit = document.environments[row.environment].commit or ""
                files.setdefault((row.label, commit[:10]), set()).update(map(str, each.value))
    return [
        f"{label} ({commit}) imported its own {', '.join(sorted(own)[:3])}"
        + (" and more." if len(own) > 3 else ".")
        for (label, commit), own in files.items()
    ]


def page(document: Document) -> Page:
    pairs = pairs_of(document)
    firsts = [first for first, _ in pairs]
    names = dict(zip((row.id for row in firsts), tables.titles(firsts), strict=True))
    pairs.sort(key=lambda pair: pair[1].speedup.ratio if pair[1].speedup else math.inf)
    shown = [pair for pair in pairs if len(pairs) == 1 or _verdicts(pair[1]) & set(CHANGED)]
    ids = {first.id for first, _ in shown}
    sections = [Section("", [_table(document, shown, names)] if shown else [])]
    for verdict, title in (("unsure", "unsure"), ("same", "the same")):
        own = [
            (a, b)
            for a, b in pairs
            if a.id not in ids and b.speedup and b.speedup.verdict == verdict
        ]
        if own:
            heading = f"{text.plural(len(own), 'row')} {title}"
            sections.append(Section(heading, [_table(document, own, names)], folded=True))
    sections.insert(1, Section("", notes.lines(document)))
    sections.append(Section("Machine", [*machine.of(document), *_proof(document)]))
    return Page(conclusion(document, pairs), sections)
