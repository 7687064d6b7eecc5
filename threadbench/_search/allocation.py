"""Sharing a sweep's time among its points: how many pairs each one gets, and in what order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from threadbench._records.schema import PRINTED, THROUGHPUT, Row
from threadbench._search.policy import POLICY


class CaseProgress(NamedTuple):
    """The seconds that one pair of a case costs, and how conclusive its pairs are so far."""

    cost: float
    pairs: int = 0
    has_intervals: bool = False
    is_sure: bool = False  # every row has a verdict and a narrow interval

    def rank(self, pair: int) -> float:
        """Return the priority of the pair with this number. A lower rank is measured sooner."""
        sure_after = self.pairs if self.is_sure else max(POLICY.fewest_pairs, self.pairs + 1)
        # One pair cannot show whether a point is as quiet as its neighbours.
        weight = POLICY.sure_weight if pair >= max(2, sure_after) else 1.0
        return float(self.cost * weight * POLICY.pair_growth ** max(0, pair - POLICY.fewest_pairs))


def progress_of(cost: float, pairs: int, rows: Sequence[Row]) -> CaseProgress:
    """Summarise a case's progress from its ``rows``. A judged metric takes the place of time."""
    names = (THROUGHPUT, PRINTED)
    rates = (row.metrics[name].speedup for row in rows for name in names if name in row.metrics)
    gains = [*filter(None, rates)] or [row.speedup for row in rows if row.speedup]
    has_intervals = all((each.freedom or 0) >= POLICY.fewest_pairs - 1 for each in gains)
    has_verdicts = bool(pairs) and all(each.verdict != "unsure" for each in gains)
    are_narrow = all((each.high or math.inf) < POLICY.narrow * (each.low or 0) for each in gains)
    return CaseProgress(cost, pairs, has_intervals, has_verdicts and are_narrow)


def without_budget(point: CaseProgress, points: int) -> int:
    """Return how many pairs a point should have, in a sweep of ``points`` with no budget.

    A slow point gets a single pair if the variance pooled from other rows gives it an interval.
    """
    cost = max(point.cost, 1e-9)
    planned = max(1, min(POLICY.usual_pairs, int(POLICY.point_seconds / cost)))
    if point.pairs < planned:
        return planned
    seconds = max(POLICY.doubt_seconds, POLICY.sweep_doubt_seconds / points)
    most = min(POLICY.usual_pairs, int(seconds / cost))
    if points == 1:  # there is no other point to pool variance from
        most = max(POLICY.usual_pairs, min(POLICY.most_pairs, int(seconds / cost)))
    most = 0 if point.is_sure else most
    if not point.has_intervals:
        most = max(most, POLICY.fewest_pairs)
    return point.pairs + (point.pairs < most)


def within(seconds: float, points: Sequence[CaseProgress], start: float, started: int) -> list[int]:
    """Return how many pairs each point has once ``seconds`` are spent, cheap points first.

    The workers for the first ``started`` pairs are running. Those for each further pair cost
    ``start`` seconds.
    """
    pairs = [point.pairs for point in points]
    steps = [
        (point.rank(pair), pair, at)
        for at, point in enumerate(points)
        for pair in range(point.pairs, POLICY.most_pairs)
    ]
    for _, pair, at in sorted(steps):
        cost = points[at].cost + (start if pair >= started else 0)
        if pairs[at] == pair and cost <= seconds:
            pairs[at] = pair + 1
            seconds = seconds - cost
            started = max(started, pair + 1)
    return pairs
