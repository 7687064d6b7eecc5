"""Sharing time out among points: how many pairs of processes each one gets."""

from __future__ import annotations

from collections.abc import Sequence

USUAL_PAIRS = 5
MOST_PAIRS = 10
_SECONDS_A_POINT = 40.0
_INTERVAL_SECONDS = 25.0  # a pair up to this long is run three times, to give a useful interval
# A point's first pair gives a ratio, and the next two an interval. The rest only narrow it.
_RELUCTANCE = (1, 3, 3, 15, 15, *[40] * (MOST_PAIRS - 5))


def without_budget(pair_seconds: float) -> int:
    fewest = 3 if pair_seconds <= _INTERVAL_SECONDS else 1
    return max(fewest, min(USUAL_PAIRS, int(_SECONDS_A_POINT / max(pair_seconds, 1e-9))))


def within(
    seconds: float, costs: Sequence[float], done: Sequence[int], start: float, started: int
) -> list[int]:
    """The pairs that each point has once ``seconds`` are spent on the best value first.

    ``costs`` are for one pair, and ``done`` the pairs that each has already. The workers for the
    first ``started`` pairs are running; those for each further one cost ``start`` seconds.
    """
    pairs = list(done)
    steps = [
        (cost * _RELUCTANCE[pair], pair, point)
        for point, cost in enumerate(costs)
        for pair in range(done[point], MOST_PAIRS)
    ]
    for _, pair, point in sorted(steps):
        cost = costs[point] + (start if pair >= started else 0)
        if pairs[point] == pair and cost <= seconds:
            pairs[point] = pair + 1
            seconds = seconds - cost
            started = max(started, pair + 1)
    return pairs
