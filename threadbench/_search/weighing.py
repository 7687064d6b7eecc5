"""What each of a winner's knobs adds on the way from stock, and which of them earn their place.

A round walks the whole way, one knob at a time, and the next walks it back. So each knob is
measured against its neighbour in time, and all the knobs together tell how noisy that is.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from itertools import accumulate, pairwise
from statistics import fmean

from threadbench._records.schema import Addition
from threadbench._search.space import Point
from threadbench._search.tuner import WORTH_A_KNOB, Subject
from threadbench._settings.catalogue import KNOBS, THREAD_KNOBS
from threadbench._stats import noise, ratios

_MOST_ROUNDS = 6
_FEWEST_ROUNDS = 2
_SURE = 2.0  # standard errors
_MISSED = 1.03  # the dropped knobs together may have been worth this much
_MOST_CHECKS = 4
_THREADS = "threads"
# The algorithm comes before the layout and the fusing that serve it. The start-up knobs come last,
# as each of them needs a new process.
_FIRST = (_THREADS, "workers", "conv")


def _steps(point: Point) -> dict[str, Point]:
    """The settings by knob, in the order in which they are added. Thread counts go together."""
    steps: dict[str, Point] = {}
    for name in sorted(point, key=list(KNOBS).index):
        steps.setdefault(_THREADS if name in THREAD_KNOBS else name, {})[name] = point[name]

    def place(name: str) -> int:
        if name in _FIRST:
            return _FIRST.index(name)
        return len(_FIRST) + (KNOBS[name].kind == "start-up")

    return {name: steps[name] for name in sorted(steps, key=place)}


class Weighing:
    """Weighs a winner for as long as its subject has time. ``point`` is what is kept of it.

    With ``serves_larger``, the winner will also run at sizes far above the subject's.
    """

    def __init__(self, subject: Subject, winner: Point, serves_larger: bool = False) -> None:
        self._subject = subject
        self._steps = _steps(winner)
        self._logs: dict[str, list[float]] = {name: [] for name in self._steps}
        self._run_seconds = 0.0
        self._earned = set(self._steps)
        self._spared = {name for name in winner if serves_larger and KNOBS[name].grows_with_size}
        self.point = winner
        self.rounds = 0

    def _walk(self, points: list[Point], backwards: bool) -> list[float] | None:
        """The log gain of each point over the one before it, or None if one did not run."""
        way = -1 if backwards else 1
        before = self._subject.time_left()
        values = []
        for point in points[::way]:
            outcome = self._subject.run(point, "weighing the knobs")
            if outcome.status != "ok" or not outcome.value:
                return None
            values.append(outcome.value)
        if before < math.inf:
            self._run_seconds = (before - self._subject.time_left()) / len(points)
        return [math.log(first / second) for first, second in pairwise(values[::way])]

    def _has_time(self, runs: int) -> bool:
        """A round that is more than half paid for is made."""
        return self._subject.time_left() > runs * self._run_seconds / 2

    def _pair_noise(self) -> noise.Noise:
        return noise.pooled(map(noise.of_logs, self._logs.values()))

    def _error(self, pairs: int) -> float:
        known = self._pair_noise()
        deviation = math.sqrt(known.variance) if known.freedom else noise.USUAL_DEVIATION
        return deviation / math.sqrt(pairs)

    def _is_clear(self) -> bool:
        doubt = _SURE * self._error(self.rounds)
        return all(abs(fmean(own) - math.log(WORTH_A_KNOB)) > doubt for own in self._logs.values())

    def _is_missed(self, lean: Point) -> bool:
        """Whether the knobs that seemed idle do matter, beside those that were added later."""
        logs: list[float] = []
        while len(logs) < _MOST_CHECKS:
            if logs and not self._has_time(2):
                return True
            if (gains := self._walk([lean, self.point], bool(len(logs) % 2))) is None:
                return True
            logs += gains
            if fmean(logs) < math.log(_MISSED):
                return False
        return fmean(logs) > _SURE * self._error(len(logs))

    def run(self) -> None:
        way: list[Point] = [{}, *accumulate(self._steps.values(), operator.or_)]
        while self.rounds < _MOST_ROUNDS and self._has_time(len(way)):
            # The winner's process is the one that is running, so the first round starts there.
            if (gains := self._walk(way, backwards=not self.rounds % 2)) is None:
                break
            for own, gain in zip(self._logs.values(), gains, strict=True):
                own.append(gain)
            self.rounds += 1
            if self.rounds >= _FEWEST_ROUNDS and self._is_clear():
                break
        if not self.rounds:
            return
        least = max(math.log(WORTH_A_KNOB), self._error(self.rounds))
        self._earned = {name for name, own in self._logs.items() if fmean(own) > least}
        # The last steps were weighed beside all the others, so they need no second look.
        order = list(self._steps)
        last: list[str] = []
        while order and order[-1] not in self._earned | self._spared:
            last.append(order.pop())
        if sum(fmean(self._logs[step]) for step in last) > max(least, math.log(_MISSED)):
            self._earned.add(last[0])
        else:
            self.point = self._with_only(order)
        lean = self._with_only(self._earned | self._spared)
        if lean != self.point and not self._is_missed(lean):
            self.point = lean

    def _with_only(self, steps: Iterable[str]) -> Point:
        names = {name for step in steps for name in self._steps[step]}
        return {name: value for name, value in self.point.items() if name in names}

    def _is_kept(self, step: str) -> bool:
        return self._steps[step].keys() <= self.point.keys()

    def _lines(self) -> list[list[str]]:
        """The steps, with each that showed too little joined to a neighbour.

        Its ratio is mostly noise, of which its neighbour has the opposite.
        """
        lines: list[list[str]] = [[]]
        for step in self._steps:
            lines[-1].append(step)
            if step in self._earned | self._spared or (step == _THREADS and self._is_kept(step)):
                lines.append([])
        return lines[:-1]

    def additions(self) -> list[Addition]:
        borrowed = noise.lent({name: noise.of_logs(own) for name, own in self._logs.items()})
        additions = []
        for line in self._lines():
            own = [sum(self._logs[step][at] for step in line) for at in range(self.rounds)]
            kept = [step for step in line if self._is_kept(step)]
            ratio, low, high = ratios.interval(own, borrowed[line[-1]])
            additions.append(
                Addition(
                    settings={k: v for step in kept for k, v in self._steps[step].items()},
                    ratio=ratio,
                    low=low,
                    high=high,
                    for_larger=set(kept) <= self._spared - self._earned,
                )
            )
        return additions
