"""The race, which runs points in turns until it is settled which of them is better.

The race chooses among a search's leaders and runs the ablation of the winner's knobs. Its figures
have chosen the winner, so they are no evidence for that winner.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from scipy.special import stdtrit

from threadbench._search.point import Point
from threadbench._search.policy import POLICY
from threadbench._search.trials import Outcome, Trials, seconds_for
from threadbench._stats import noise, ratios
from threadbench._stats.noise import Noise


class Matchup(NamedTuple):
    """Two points that a race compares in each round: a challenger, ``arm``, and a reference."""

    reference: Point
    arm: Point


class Race:
    """Compares points two at a time in rounds, keeping every measurement for later comparisons.

    ``expect`` returns the scores that the search predicts for some points. A prediction counts as
    one round at most.
    """

    def __init__(
        self,
        trials: Trials,
        cut_off: float,
        expect: Callable[[Sequence[Point]], Mapping[Point, float]],
    ) -> None:
        self._trials = trials
        self._cut_off = cut_off
        self._expect = expect
        self._expected: dict[Point, float] = {}
        self._logs: dict[Point, dict[int, float]] = defaultdict(dict)  # by the round's number
        self._matches: dict[frozenset[Point], Matchup] = {}
        self._rounds = 0
        self.stopped: dict[Point, Outcome] = {}  # the arms that were cut off or have failed

    def differences(self, match: Matchup) -> list[float]:
        """Return the log of how much worse ``match.arm`` was than the reference in each round."""
        reference, arm = (self._logs[each] for each in match)
        return [arm[number] - reference[number] for number in arm if number in reference]

    def level(self, point: Point) -> float:
        """Return the geometric mean of a point's objective over the rounds that it has run."""
        return math.exp(fmean(self._logs[point].values()))

    def noise(self, but: Matchup | None = None) -> Noise:
        """Return the variance of one round, pooled from all matchups so far except ``but``."""
        others = (each for key, each in self._matches.items() if key != frozenset(but or ()))
        return noise.pooled(noise.of_logs(self.differences(each)) for each in others)

    def error(self, match: Matchup) -> float:
        """The standard error of the match's mean difference."""
        known = self.noise()
        variance = known.variance if known.freedom else 2 * POLICY.trial_noise**2
        return math.sqrt(variance / max(1, len(self.differences(match))))

    def interval(self, match: Matchup) -> tuple[float, float | None, float | None]:
        """Return how many times better ``match.reference`` is than the arm, with an interval.

        Only measured rounds count, and the search's predictions do not.
        """
        return ratios.interval(
            self.differences(match), noise.capped_for_sharing(self.noise(but=match))
        )

    def excess(self, match: Matchup) -> float:
        """Return how much worse ``match.arm`` is than the reference, as a log ratio.

        Below 0, the arm is better. Each knob that a point sets adds ``POLICY.knob_price`` to its
        score.
        """
        reference, arm = match
        if arm in self.stopped or reference in self.stopped:
            return math.inf if arm in self.stopped else -math.inf
        if unknown := [each for each in match if each not in self._expected]:
            self._expected |= self._expect(unknown)
        expected = self._expected[arm] - self._expected[reference]
        price = POLICY.knob_price * (len(arm) - len(reference))
        own = self.differences(match)
        if not own:
            return price + expected
        # The expectation counts for less where the rounds are precise, and where they refute it.
        variance = POLICY.trial_noise**2 + (expected - fmean(own)) ** 2
        weight = min(1.0, self.error(match) ** 2 * len(own) / variance)
        return price + (sum(own) + weight * expected) / (len(own) + weight)

    def _is_settled(self, match: Matchup) -> bool:
        rounds = len(self.differences(match))
        if self.stopped.keys() & set(match) or rounds >= POLICY.rounds:
            return True
        if not rounds:
            return False
        if not (freedom := self.noise().freedom):
            return abs(self.differences(match)[0]) > math.log(POLICY.plain_gain)
        # Nothing is kept for a lead over stock that is too small for a verdict.
        indifference = POLICY.indifference if match.reference else ratios.THRESHOLD
        doubt = stdtrit(freedom, POLICY.confidence) * self.error(match)
        return bool(abs(self.excess(match)) + indifference > doubt)

    def _affordable(self, matches: Iterable[Matchup], seconds: float) -> list[Point]:
        """Return the points of as many of ``matches`` as can be run once in ``seconds``."""
        points: list[Point] = []
        for match in matches:
            more = list(dict.fromkeys([*points, *match]))
            if seconds_for(self._trials, more) <= seconds:
                points = more
                self._matches.setdefault(frozenset(match), match)
        return points

    def _run(self, point: Point, stage: str) -> None:
        outcome = self._trials.run(point, stage, self._cut_off if point else None)
        self._trials.costs.note(point, outcome)
        if outcome.status == "ok" and outcome.value:
            self._logs[point][self._rounds] = math.log(outcome.value)
        else:
            self.stopped[point] = outcome

    def run(
        self, matches: Callable[[], Iterable[Matchup]], spare: Callable[[int], float], stage: str
    ) -> None:
        """Run rounds of the unsettled matchups, every second round in reverse order.

        ``matches`` is called before each round. ``spare`` takes a round's number, from 0, and
        returns the seconds available for that round.
        """
        first = self._rounds
        while points := self._affordable(
            (each for each in matches() if not self._is_settled(each)), spare(self._rounds - first)
        ):
            for point in points[:: -1 if (self._rounds - first) % 2 else 1]:
                self._run(point, stage)
            self._rounds += 1


def best_of(race: Race, arms: Sequence[Point], spare: Callable[[Point], float]) -> Point:
    """Race each of ``arms`` against the current leader, and return the best.

    ``arms`` starts with the likeliest winner. ``spare`` takes the leader and returns the seconds
    available for another round.
    """
    leader = arms[0]

    def matches() -> list[Matchup]:
        nonlocal leader
        rival = min(arms, key=lambda arm: race.excess(Matchup(leader, arm)))
        leader = rival if race.excess(Matchup(leader, rival)) < 0 else leader
        return [Matchup(leader, arm) for arm in arms if arm != leader]

    race.run(matches, lambda _: spare(leader), "racing the leaders")
    return leader
