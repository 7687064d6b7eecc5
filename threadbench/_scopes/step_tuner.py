"""Choosing among candidates inside a process, from the times of steps that it makes anyway."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from itertools import chain
from statistics import fmean, geometric_mean, variance
from typing import Protocol

Times = list[list[float]]  # one candidate's steps, in the blocks that they were made in

_WORTH_A_CHANGE = 1.05


def _mean(blocks: Times) -> float:
    return fmean(chain.from_iterable(blocks))


def _squared_error(blocks: Times) -> float:
    """Return the squared standard error of a candidate's mean step time.

    Consecutive steps may be correlated, so the error from the blocks' means is used where it is
    larger.
    """
    steps = list(chain.from_iterable(blocks))
    means = list(map(fmean, blocks))
    return max(variance(steps) / len(steps), variance(means) / len(means))


def _lead(slower: Times, faster: Times) -> float:
    """Return Welch's t for two candidates' mean step times.

    A median would ignore the few long steps that take most of the time.
    """
    error = math.sqrt(_squared_error(slower) + _squared_error(faster))
    gap = _mean(slower) - _mean(faster)
    return gap / error if error else math.copysign(math.inf, gap) if gap else 0.0


class StepRule(Protocol):
    """The policy by which a ``StepTuner`` orders its candidates' steps and picks the winner.

    Candidate 0 is stock.
    """

    def deal(self, alive: Sequence[int]) -> list[int]:
        """Return the candidate for each step of the next round, in reverse order."""

    def judge(self, times: Sequence[Times], alive: list[int]) -> int | None:
        """Remove the beaten candidates from ``alive``, and return the winner once there is one."""


class UnevenSteps:
    """A ``StepRule`` for a program's own steps, whose times may differ widely.

    Stock wins unless it is clearly beaten. Order and block lengths are drawn anew each round, so
    that no pattern favours a candidate.
    """

    _LONGEST_BLOCK = 3
    _FEWEST_ROUNDS = 4
    _USUAL_STEPS = 50  # once stock is beaten, close rivals are not told apart for longer than this
    _MOST_STEPS = 600
    # Standard errors. They are high because the steps are looked at again after every round.
    _BEATS_STOCK = 3.5
    _BEATS_RIVAL = 2.5

    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)

    def deal(self, alive: Sequence[int]) -> list[int]:
        order = self._rng.sample(alive, len(alive))
        return [each for each in order for _ in range(self._rng.randint(1, self._LONGEST_BLOCK))]

    def judge(self, times: Sequence[Times], alive: list[int]) -> int | None:
        rounds = len(times[alive[0]])
        if rounds < self._FEWEST_ROUNDS:
            return None
        steps = sum(len(block) for own in times for block in own)
        # After many rounds the first steps are dropped, as a loop's start is often unlike the rest.
        old = rounds // 4 if rounds >= 2 * self._FEWEST_ROUNDS else 0
        times = [own[old:] for own in times]
        leader = min(alive, key=lambda each: _mean(times[each]))
        for each in list(alive):
            needed = self._BEATS_RIVAL if each else self._BEATS_STOCK
            matters = each or _mean(times[0]) > _WORTH_A_CHANGE * _mean(times[leader])
            if matters and _lead(times[each], times[leader]) > needed:
                alive.remove(each)
        if 0 not in alive:
            return leader if len(alive) == 1 or steps >= self._USUAL_STEPS else None
        return 0 if len(alive) == 1 or steps >= self._MOST_STEPS else None


class EqualSteps:
    """A ``StepRule`` for one call that can be repeated.

    Each candidate is timed once, and only those close to the fastest may be timed a second time.
    """

    LONG_STEP = 0.3  # seconds; a step this long has little noise, so one is enough
    _CLOSE = 1.4
    _MARGIN = 1.07  # the factor by which stock has to be beaten

    def deal(self, alive: Sequence[int]) -> list[int]:
        return list(reversed(alive))

    def judge(self, times: Sequence[Times], alive: list[int]) -> int | None:
        seconds = {each: geometric_mean(chain.from_iterable(times[each])) for each in alive}
        best = min(seconds.values())
        alive[:] = [each for each in alive if seconds[each] < self._CLOSE * best]
        if len(alive) > 1 and len(times[alive[0]]) == 1 and best < self.LONG_STEP:
            return None
        return min(alive, key=lambda each: seconds[each] / (1 if each else self._MARGIN))


class StepTuner:
    """A tuner that picks the fastest of some candidates from the times of their steps.

    Make a step under the ``current`` candidate and ``note`` its time, until one has won.
    """

    def __init__(self, candidates: int, rule: StepRule) -> None:
        self._rule = rule
        self._times: list[Times] = [[] for _ in range(candidates)]
        self._alive = list(range(candidates))
        self.winner: int | None = None if candidates > 1 else 0
        self._deal()

    def _deal(self) -> None:
        self._round = self._rule.deal(self._alive)
        for each in self._alive:
            self._times[each].append([])

    @property
    def current(self) -> int:
        return self._round[-1] if self.winner is None else self.winner

    def speedup(self) -> float:
        return _mean(self._times[0]) / _mean(self._times[self.current])

    def note(self, seconds: float) -> None:
        self._times[self._round.pop()][-1].append(seconds)
        if not self._round:
            self.winner = self._rule.judge(self._times, self._alive)
            self._deal()
