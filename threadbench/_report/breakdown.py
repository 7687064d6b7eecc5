"""Where a sweep's gain comes from: each knob of a search's winner, from stock to tuned."""

from __future__ import annotations

from typing import NamedTuple

from threadbench._records.schema import Addition, Breakdown, Document
from threadbench._report import text
from threadbench._report.page import Block, Table
from threadbench._search.space import only_threads
from threadbench._settings.values import spell_all

_THREADS = "thread counts"


class BreakdownLine(NamedTuple):
    """One line of the table of a winner's gain by knob: the settings added, and their speedup."""

    name: str
    adds: str
    before: float  # the speedup over stock before this line's settings are added
    after: float


def _adds(addition: Addition) -> str:
    ends = f" [{addition.low:.2f}, {addition.high:.2f}]" if addition.low and addition.high else ""
    reason = ", kept for larger batches" if addition.for_larger else ""
    return f"{addition.ratio:.2f}×{ends}{reason}"


def _stock_threads(document: Document, breakdown: Breakdown) -> str:
    """Describe the best trial of thread counts alone, for a winner that leaves them stock."""
    tried = [
        trial
        for trial in document.trials
        if (trial.phase, trial.params) == (breakdown.phase, breakdown.params)
        and only_threads(trial.settings)
    ]
    if not tried:
        return "nothing: no other count was tried"
    best = max(tried, key=lambda trial: trial.ratio or 0)
    gave = f"gave {text.figures(best.ratio, 2)}×" if best.ratio else "did not finish"
    return f"nothing: {spell_all(best.settings)} alone {gave}"


def rungs(document: Document, breakdown: Breakdown) -> list[BreakdownLine]:
    """Return the lines that show what each knob of a winner gains, the thread counts first.

    The thread counts have a line even if the winner leaves them stock.
    """
    found = []
    if not any(only_threads(each.settings) for each in breakdown.additions):
        found.append(BreakdownLine(_THREADS, _stock_threads(document, breakdown), 1.0, 1.0))
    total = 1.0
    for each in breakdown.additions:
        name = spell_all(each.settings)
        name = f"{_THREADS}: {name}" if only_threads(each.settings) else name
        found.append(BreakdownLine(name, _adds(each), total, total * each.ratio))
        total *= each.ratio
    return found


def with_gains(document: Document) -> list[Breakdown]:
    """Return the per-knob breakdowns of phases that have a tuned row judged faster or unsure."""
    gained = {
        row.phase
        for row in document.rows
        if row.label == "tuned" and row.speedup and row.speedup.verdict in ("faster", "unsure")
    }
    return [each for each in document.breakdowns if each.additions and each.phase in gained]


def title(breakdown: Breakdown) -> str:
    return f"{breakdown.phase} {spell_all(breakdown.params)}".strip()


def blocks(document: Document) -> list[Block]:
    shown = with_gains(document)
    if not shown:
        return []
    lines = [
        ["" if at else title(each), rung.name, f"{rung.after:.2f}×", rung.adds]
        for each in shown
        for at, rung in enumerate(rungs(document, each))
    ]
    dropped = "; ".join(
        f"{spell_all(each.dropped)} ({title(each)})" for each in shown if each.dropped
    )
    rough = " (in one round, so roughly)" if any(each.rounds == 1 for each in shown) else ""
    return [
        f"Where the gain comes from, as measured during the search{rough}:",
        Table(["", "added to stock", "so far", "adds [95%]"], lines, left={0, 1, 3}),
        *([f"Left out, as they gave too little: {dropped}."] if dropped else []),
    ]
