"""Telling a search's close rivals apart, each of which was timed once and at another moment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import geometric_mean, median

from threadbench._search.space import Point

FINALISTS = 3
ROUNDS = 3
_WITHIN_NOISE = 1.6  # times the leader's seconds, in one short turn on a noisy machine


def finalists(leader: Point, timed: Sequence[tuple[Point, float]]) -> list[Point]:
    """The leader, the first point that was tried, which is the likeliest, and then the quickest."""
    most = _WITHIN_NOISE * min(seconds for _, seconds in timed)
    ranked = [timed[0], *sorted(timed, key=lambda pair: pair[1])]
    points = [leader, *(point for point, seconds in ranked if seconds < most)]
    return [point for at, point in enumerate(points) if point not in points[:at]][:FINALISTS]


def winner(
    points: Sequence[Point], seconds_of: Callable[[Point], float], has_time: Callable[[], bool]
) -> Point:
    """The quickest when they take turns. Without time for a round it is the first."""
    shares: list[list[float]] = []  # for each round, each one's time over the round's mean
    while len(points) > 1 and len(shares) < ROUNDS and has_time():
        order = list(enumerate(points))[:: -1 if len(shares) % 2 else 1]
        seconds = {at: seconds_of(point) for at, point in order}
        shares.append([seconds[at] / geometric_mean(seconds.values()) for at in range(len(points))])
    typical = [median(own) for own in zip(*shares, strict=True)]
    return points[typical.index(min(typical))] if shares else points[0]
