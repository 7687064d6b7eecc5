"""Tuning from start to end: search, pick, drop what does not earn its place, and confirm.

Nothing here starts a process or reads a clock, so it runs on a simulated machine just as well.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median, stdev
from typing import Literal, Protocol

from threadbench._records import stats
from threadbench._records.schema import KnobGain
from threadbench._search.space import Point
from threadbench._search.study import Search

TRIALS = 30
FEWEST_PAIRS, MOST_PAIRS = 4, 10  # for the confirmation
_PATIENCE = 8  # trials with no better point that end a search of 100 points; 4 times that of 100²
_SEARCH_SHARE = 0.5  # of the budget
_CUT_OFF = 1.5  # times the best run so far
_NEW_REFERENCE = 1.25  # a point this much better than the reference replaces it: it is cheaper
_WORTH_A_KNOB = 1.01
_PROGRESS = 1.03  # a smaller step does not count as a better point for the patience
_CLOSE = 1.12  # leaders within this of the best are measured again
_FINALISTS, _RUN_OFFS = 4, 4
_KNOB_PAIRS = 8


@dataclass(frozen=True)
class Outcome:
    status: Literal["ok", "pruned", "failed"]
    value: float | None  # the objective, lower being better; for a pruned run, at least this
    seconds: float  # of one call
    cost: float  # the time that getting this took
    reason: str | None = None
    peak_bytes: int | None = None


class Subject(Protocol):
    """What is being tuned."""

    def run(
        self, point: Point, stage: str, cut_off: float | None = None, fresh: int | None = None
    ) -> Outcome:
        """Measure a point. A run with a new ``fresh`` number is made in a new process."""

    def confirm(self, point: Point, pair: int) -> tuple[Outcome, Outcome]:
        """Stock and the point, in a fresh pair of processes that take turns."""

    def time_left(self) -> float: ...


@dataclass
class Conclusion:
    candidate: Point = field(default_factory=dict)
    confirmed: bool = False
    finished: bool = True  # False if the time ran out before the confirmation had enough pairs
    gains: list[KnobGain] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)


class Tuner:
    """``stock`` holds runs of stock just made. With ``must_change``, stock breaks a constraint."""

    def __init__(
        self, subject: Subject, search: Search, stock: Sequence[Outcome], must_change: bool = False
    ) -> None:
        self._subject, self._search, self._must_change = subject, search, must_change
        self._stock = self._best = stock[-1]
        self._reference: Point = {}
        self._reference_value = 1.0  # its objective over stock's
        self._recent = [each.value for each in stock if each.value]  # the reference's last runs

    def _spare(self) -> float:
        """The time that is left once the confirmation has been paid for."""
        return self._subject.time_left() - (FEWEST_PAIRS + 0.5) * (
            self._stock.cost + self._best.cost
        )

    def explore(
        self,
        trials: int,
        record: Callable[[Point, Outcome, float | None], None],
        own: float = math.inf,
    ) -> None:
        """Run up to ``own`` of the study's trials. ``record`` gets each, and its value."""
        search, subject = self._search, self._subject
        size = sum(math.log10(len(each.values)) for each in search.space.dimensions)
        patience, stale, since_reference = _PATIENCE * max(0.5, (size / 2) ** 2), 0, 0
        stop_at = subject.time_left() * (1 - _SEARCH_SHARE) if subject.time_left() < math.inf else 0
        best = min((1 / speedup for _, speedup in search.leaders()), default=1.0)
        while own > 0 and len(search) < trials and (point := search.ask()) is not None:
            out_of_time = self._spare() < 2 * self._best.cost or subject.time_left() < stop_at
            if len(search) and (out_of_time or (stale >= patience and not search.is_guess(point))):
                break
            if since_reference >= 3:
                again = subject.run(self._reference, "reference")
                self._recent += [again.value] if again.status == "ok" and again.value else []
                since_reference = 0
            outcome = subject.run(point, f"trial {len(search) + 1}", _CUT_OFF * self._best.seconds)
            since_reference, own = since_reference + 1, own - 1
            # The last reference follows drift, and the median of a few steadies its noise.
            level = math.sqrt(self._recent[-1] * median(self._recent[-3:]))
            value = outcome.value and self._reference_value * outcome.value / level
            record(point, outcome, value)
            stale += 1
            if outcome.status == "ok" and outcome.value and value:
                if value < best:
                    stale = 0 if value * _PROGRESS < best else stale
                    best, self._best = value, outcome
                if value * _NEW_REFERENCE < self._reference_value:
                    self._reference, self._reference_value = point, value
                    self._recent, since_reference = [outcome.value], 2

    def _pick(self) -> Point:
        """The best of the leaders, after a run-off in turns if they are close."""
        leaders = self._search.leaders(even_if_slower=self._must_change)[:_FINALISTS]
        # Each one's log costs, the search's own estimate being the first.
        logs = {
            at: [-math.log(speedup)]
            for at, (_, speedup) in enumerate(leaders)
            if speedup * _CLOSE > leaders[0][1]
        }
        for turn in range(_RUN_OFFS):
            if len(logs) < 2 or self._spare() < (4 + 2 * turn) * len(logs) * self._best.cost:
                break
            for at in sorted(logs, reverse=bool(turn % 2)):
                cut_off = 2 * _CUT_OFF * self._best.seconds
                outcome = self._subject.run(leaders[at][0], "run-off", cut_off)
                value = outcome.value if outcome.status == "ok" else None
                logs[at].append(math.log(value or math.inf))
            if turn and len(logs) > 2:
                del logs[max(logs, key=lambda at: sum(logs[at]))]
        return leaders[min(logs, key=lambda at: sum(logs[at]))][0] if logs else {}

    def _gain(self, point: Point, without: Point, knob: str) -> KnobGain | None:
        """What a knob gives, or None if that is too little to keep it."""
        logs: list[float] = []
        for pair in range(_KNOB_PAIRS):
            if self._spare() < 3 * self._best.cost:
                break
            sides = [(point, None), (without, 2 * _CUT_OFF * self._best.seconds)]
            way = -1 if pair % 2 else 1  # every second pair runs backwards
            runs = [self._subject.run(p, f"weighing {knob}", cut, pair) for p, cut in sides[::way]]
            kept, left = runs[::way]
            if left.status == "failed" or not (kept.value and left.value):
                return KnobGain(knob=knob, reason=f"without it {left.reason or kept.reason}")
            if left.status == "pruned":
                return KnobGain(knob=knob, ratio=left.value / kept.value, at_least=True)
            logs.append(math.log(left.value / kept.value))
            if (
                len(logs) >= 3
                and abs(fmean(logs) - math.log(_WORTH_A_KNOB)) > 2 * stdev(logs) / len(logs) ** 0.5
            ):
                break
        if not logs:
            return KnobGain(knob=knob, reason="there was no time to try without it")
        ratio, low, high = stats.interval(logs)
        error = stdev(logs) / len(logs) ** 0.5 if len(logs) > 1 else 0.0
        earned = math.log(ratio) > max(error, math.log(_WORTH_A_KNOB))
        return KnobGain(knob=knob, ratio=ratio, low=low, high=high) if earned else None

    def _simplified(self, point: Point) -> Conclusion:
        """Drop knobs one at a time, so that of two which do the same job one stays."""
        found, space = Conclusion(point), self._search.space
        for knob in self._search.least_useful_first(point):
            without = space.point({k: v for k, v in found.candidate.items() if k != knob})
            if without == found.candidate or knob in without:
                found.gains.append(KnobGain(knob=knob, reason="it was fixed"))
            elif not without:
                found.gains.append(KnobGain(knob=knob))  # the confirmation measures just this
            elif gain := self._gain(found.candidate, without, knob):
                found.gains.append(gain)
            else:
                found.candidate = without
                found.dropped.append(knob)
        return found

    def _confirm(self, found: Conclusion) -> None:
        stock: list[float] = []
        tuned: list[float] = []
        for pair in range(MOST_PAIRS):
            if self._subject.time_left() < 1.1 * (self._stock.cost + self._best.cost):
                break
            first, second = self._subject.confirm(found.candidate, pair)
            if not (first.value and second.value):
                return
            self._stock, self._best = first, second
            stock.append(first.value)
            tuned.append(second.value)
            speedup = stats.paired("", stock, tuned)
            if len(stock) >= FEWEST_PAIRS and speedup.low and speedup.high:
                # Looking after every pair would raise the false alarms, so only a result far
                # beyond doubt ends the pairs early.
                beyond_doubt = stats.p_value(speedup) < 0.002 and speedup.high / speedup.low < 1.35
                if beyond_doubt or speedup.ratio < 1.02:
                    break
        found.finished = len(stock) >= FEWEST_PAIRS - 1
        if found.finished:
            found.confirmed = speedup.verdict == "faster"
            if len(found.gains) == 1:
                found.gains = [
                    KnobGain(
                        knob=found.gains[0].knob,
                        ratio=speedup.ratio,
                        low=speedup.low,
                        high=speedup.high,
                    )
                ]

    def conclude(self) -> Conclusion:
        """The confirmation comes last, so that its figure is for the settings that are kept."""
        found = self._simplified(self._pick())
        if found.candidate:
            self._confirm(found)
        return found
