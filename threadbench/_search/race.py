"""Choosing among settings from the times of real steps, which may be very uneven."""

from __future__ import annotations

import math
import random
from statistics import fmean, variance

from threadbench._records.stats import THRESHOLD

BLOCK = 3  # timed steps in a row under one candidate
_FEWEST_ROUNDS = 3
_USUAL_STEPS = 70  # once stock is beaten, close rivals are not told apart for longer than this
_MOST_STEPS = 600
# Standard errors. They are high because the steps are looked at again after every round.
_BEATS_STOCK, _BEATS_RIVAL = 3.5, 2.5


def _lead(slower: list[float], faster: list[float]) -> float:
    """Welch's t for mean times. A median would ignore the few long steps that take most time."""
    error = math.sqrt(variance(slower) / len(slower) + variance(faster) / len(faster))
    gap = fmean(slower) - fmean(faster)
    return gap / error if error else math.copysign(math.inf, gap) if gap else 0.0


class Race:
    """Candidate 0 is stock, and wins unless another is clearly faster.

    The order is drawn anew each round, so that a pattern in the steps favours no candidate.
    """

    def __init__(self, candidates: int, seed: int) -> None:
        self._times: list[list[float]] = [[] for _ in range(candidates)]
        self._alive, self._rng = list(range(candidates)), random.Random(seed)
        self._round: list[int] = []
        self._rounds = 0
        self.winner: int | None = None if candidates > 1 else 0
        self._deal()

    def _deal(self) -> None:
        self._round = [
            each for each in self._rng.sample(self._alive, len(self._alive)) for _ in range(BLOCK)
        ]

    @property
    def current(self) -> int:
        return self._round[-1] if self.winner is None else self.winner

    def speedup(self) -> float:
        return fmean(self._times[0]) / fmean(self._times[self.current])

    def note(self, seconds: float) -> None:
        """One step's time under the ``current`` candidate."""
        self._times[self._round.pop()].append(seconds)
        if not self._round:
            self._rounds += 1
            if self._rounds >= _FEWEST_ROUNDS:
                self._judge()
            self._deal()

    def _judge(self) -> None:
        times, steps = self._times, sum(map(len, self._times))
        leader = min(self._alive, key=lambda each: fmean(times[each]))
        for each in list(self._alive):
            needed = _BEATS_RIVAL if each else _BEATS_STOCK
            enough = each or fmean(times[0]) > (1 + THRESHOLD) * fmean(times[leader])
            if enough and _lead(times[each], times[leader]) > needed:
                self._alive.remove(each)
        if 0 not in self._alive:
            self.winner = leader if len(self._alive) == 1 or steps >= _USUAL_STEPS else None
        elif len(self._alive) == 1 or steps >= _MOST_STEPS:
            self.winner = 0
