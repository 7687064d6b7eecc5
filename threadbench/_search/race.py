"""Choosing among settings from the times of real steps, which may be very uneven."""

from __future__ import annotations

import math
import random
from itertools import chain
from statistics import fmean, variance

from threadbench._records.stats import THRESHOLD

Blocks = list[list[float]]
_LONGEST_BLOCK = 3  # timed steps in a row under one candidate
_FEWEST_ROUNDS = 4
_USUAL_STEPS = 50  # once stock is beaten, close rivals are not told apart for longer than this
_MOST_STEPS = 600
# Standard errors. They are high because the steps are looked at again after every round.
_BEATS_STOCK, _BEATS_RIVAL = 3.5, 2.5


def _mean(blocks: Blocks) -> float:
    return fmean(chain.from_iterable(blocks))


def _squared_error(blocks: Blocks) -> float:
    """Steps in a row may be alike, so the blocks' spread counts where it is the larger."""
    steps, means = list(chain.from_iterable(blocks)), list(map(fmean, blocks))
    return max(variance(steps) / len(steps), variance(means) / len(means))


def _lead(slower: Blocks, faster: Blocks) -> float:
    """Welch's t for mean times. A median would ignore the few long steps that take most time."""
    error = math.sqrt(_squared_error(slower) + _squared_error(faster))
    gap = _mean(slower) - _mean(faster)
    return gap / error if error else math.copysign(math.inf, gap) if gap else 0.0


class Race:
    """Candidate 0 is stock, and wins unless another is clearly faster.

    Order and block lengths are drawn anew each round, so that no pattern favours a candidate.
    """

    def __init__(self, candidates: int, seed: int) -> None:
        self._times: list[Blocks] = [[] for _ in range(candidates)]
        self._alive, self._rng = list(range(candidates)), random.Random(seed)
        self._round: list[int] = []
        self._rounds = self._steps = 0
        self.winner: int | None = None if candidates > 1 else 0
        self._deal()

    def _deal(self) -> None:
        for each in self._rng.sample(self._alive, len(self._alive)):
            self._round += [each] * self._rng.randint(1, _LONGEST_BLOCK)
        self._fresh = set(self._alive)  # those whose block in this round has not begun

    @property
    def current(self) -> int:
        return self._round[-1] if self.winner is None else self.winner

    def speedup(self) -> float:
        return _mean(self._times[0]) / _mean(self._times[self.current])

    def note(self, seconds: float) -> None:
        """One step's time under the ``current`` candidate."""
        candidate = self._round.pop()
        if candidate in self._fresh:
            self._fresh.remove(candidate)
            self._times[candidate].append([])
        self._times[candidate][-1].append(seconds)
        self._steps += 1
        if not self._round:
            self._rounds += 1
            if self._rounds >= _FEWEST_ROUNDS:
                self._judge()
            self._deal()

    def _judge(self) -> None:
        # In a long race the first steps are let go, as a loop's start is often unlike the rest.
        old = self._rounds // 4 if self._rounds >= 2 * _FEWEST_ROUNDS else 0
        times, steps = [blocks[old:] for blocks in self._times], self._steps
        leader = min(self._alive, key=lambda each: _mean(times[each]))
        for each in list(self._alive):
            needed = _BEATS_RIVAL if each else _BEATS_STOCK
            enough = each or _mean(times[0]) > (1 + THRESHOLD) * _mean(times[leader])
            if enough and _lead(times[each], times[leader]) > needed:
                self._alive.remove(each)
        if 0 not in self._alive:
            self.winner = leader if len(self._alive) == 1 or steps >= _USUAL_STEPS else None
        elif len(self._alive) == 1 or steps >= _MOST_STEPS:
            self.winner = 0
