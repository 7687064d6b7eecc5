"""Warnings that a comparison may be unable to show the difference that it was asked about."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from threadbench._records.schema import Document, Row
from threadbench._report import text
from threadbench._report.pages.comparison import pairs_of
from threadbench._settings.catalogue import THREAD_KNOBS
from threadbench._settings.values import spell
from threadbench._stats.sequential import FEWEST_PAIRS
from threadbench._studies.case import Case

_SHORTEST_CALL = 2e-7  # an empty Python call takes about a third of this
_NEED_CPUS = (*THREAD_KNOBS, "workers", "affinity", "wait")


def beforehand(cases: Sequence[Case], cpu_budget: int) -> Iterator[str]:
    for case in cases:
        if len(case.sides) != 2:
            continue
        first, second = (vars(side.task.settings) for side in case.sides)
        for knob in (knob for knob in _NEED_CPUS if first[knob] != second[knob]):
            counts = [n for n in (first[knob], second[knob]) if isinstance(n, int)]
            if cpu_budget == 1:
                yield f"The CPU budget is 1, so this cannot show what {knob} does with more CPUs."
            elif max(counts, default=0) > cpu_budget:
                yield (
                    f"{knob}={max(counts)} is above the CPU budget of {cpu_budget}: this measures"
                    " oversubscription, and not what a larger machine would do."
                )


def _read(row: Row, knob: str) -> list[Any]:
    return [each.value for each in row.observed if each.knob == knob]


def afterwards(document: Document) -> Iterator[str]:
    pairs = pairs_of(document)
    for first, second in pairs:
        for knob in sorted(first.settings.keys() | second.settings.keys()):
            read = _read(first, knob), _read(second, knob)
            if first.settings.get(knob) == second.settings.get(knob):
                continue
            # The report's notes name a knob that nothing reports.
            if read[0] == read[1] and any(value is not None for value in read[0]):
                yield f"Both sides ran with {knob}={spell(read[0][0])}, so it cannot differ."
        for row in (first, second):
            if _read(row, "imported") == [[]]:
                yield f"{row.workload} imported nothing of {row.label}, so it cannot show a change."
        if max(first.seconds or 0, second.seconds or 0) < _SHORTEST_CALL:
            yield f"A call of {first.workload} is so short that calling it is most of the time."
    if few := sum(row.speedup is not None and row.speedup.low is None for _, row in pairs):
        yield (
            f"{text.plural(few, 'row')} had under {FEWEST_PAIRS} pairs of processes,"
            " which is too few for any verdict."
        )
