"""Sharing time out among points: how many pairs of processes each one gets, and in what order."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from threadbench._records.schema import THROUGHPUT, Row

K = TypeVar("K", bound=Hashable)

USUAL_PAIRS = 5
MOST_PAIRS = 10
_PAIRS_TO_BE_SURE = 3  # as planned, until a point has been measured
_SECONDS_A_POINT = 10.0
_SECONDS_FOR_DOUBT = 30.0
_NARROW = 1.4  # between the ends of an interval that needs no more pairs
_FEWEST_FREEDOM = 2  # with less, an interval is too wide to say anything
# What a pair's cost is multiplied by, to rank it: while its point is in doubt, once it has a
# verdict, which its neighbours' pairs will also narrow, and once that is narrow.
_IN_DOUBT = (1, 1, 1.3, 2, 3, 4, 6, 8, 10, 12)
_WHILE_WIDE = (1, 1, 6, 8, 10, 12, 14, 16, 18, 20)
_ONCE_SURE = (*[15] * USUAL_PAIRS, *[40] * (MOST_PAIRS - USUAL_PAIRS))


class Standing(NamedTuple):
    """What a pair of a point costs, and how far its pairs have brought it."""

    cost: float
    pairs: int = 0
    has_intervals: bool = False
    is_sure: bool = False
    has_verdicts: bool = False
    is_straggler: bool = False  # wide through its own noise, which only its own pairs can mend

    def reluctance(self, pair: int) -> float:
        """The lower this is for a pair, the sooner it is taken."""
        sure_after = self.pairs if self.is_sure else max(_PAIRS_TO_BE_SURE, self.pairs + 1)
        if pair >= max(2, sure_after):
            return self.cost * _ONCE_SURE[pair]
        # A point without a pair is expected to go as a plain gain does.
        is_in_doubt = self.is_straggler or (self.pairs and not self.has_verdicts)
        return self.cost * (_IN_DOUBT if is_in_doubt else _WHILE_WIDE)[pair]


def standing(cost: float, pairs: int, rows: Sequence[Row]) -> Standing:
    """``rows`` are the point's own. Where they have several copies, the throughput counts."""
    rates = (row.metrics[THROUGHPUT].speedup for row in rows if THROUGHPUT in row.metrics)
    gains = [*filter(None, rates)] or [row.speedup for row in rows if row.speedup]
    has_intervals = all((each.freedom or 0) >= _FEWEST_FREEDOM for each in gains)
    has_verdicts = bool(pairs) and all(each.verdict != "unsure" for each in gains)
    are_narrow = all((each.high or math.inf) < _NARROW * (each.low or 0) for each in gains)
    return Standing(cost, pairs, has_intervals, has_verdicts and are_narrow, has_verdicts)


def with_stragglers(points: Mapping[K, Standing]) -> dict[K, Standing]:
    """Marks the points that two pairs have left wide, if they have made most others sure."""
    paired = [key for key, point in points.items() if point.pairs >= 2]
    wide = [key for key in paired if not points[key].is_sure]
    stragglers = wide if 2 * len(wide) < len(paired) else []
    return {key: point._replace(is_straggler=key in stragglers) for key, point in points.items()}


def without_budget(point: Standing) -> int:
    """A long point gets one pair if its neighbours' noise gives that an interval."""
    cost = max(point.cost, 1e-9)
    planned = max(1, min(USUAL_PAIRS, int(_SECONDS_A_POINT / cost)))
    if point.pairs < planned:
        return planned
    most = 0 if point.is_sure else min(USUAL_PAIRS, int(_SECONDS_FOR_DOUBT / cost))
    if not point.has_intervals:
        most = max(most, _PAIRS_TO_BE_SURE)
    return point.pairs + (point.pairs < most)


def within(seconds: float, points: Sequence[Standing], start: float, started: int) -> list[int]:
    """The pairs that each point has once ``seconds`` are spent. Cheap ones are made sure first.

    The workers for the first ``started`` pairs are running; those for each further one cost
    ``start`` seconds.
    """
    pairs = [point.pairs for point in points]
    steps = [
        (point.reluctance(pair), pair, at)
        for at, point in enumerate(points)
        for pair in range(point.pairs, MOST_PAIRS)
    ]
    for _, pair, at in sorted(steps):
        cost = points[at].cost + (start if pair >= started else 0)
        if pairs[at] == pair and cost <= seconds:
            pairs[at] = pair + 1
            seconds = seconds - cost
            started = max(started, pair + 1)
    return pairs
