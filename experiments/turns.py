"""Timing several things in turns, for the experiments."""

import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter

from scipy import stats


def timed(call: Callable[[], object], times: int = 1) -> float:
    """The median seconds of a call."""
    found = []
    for _ in range(times):
        started = perf_counter()
        call()
        found.append(perf_counter() - started)
    return statistics.median(found)


def in_turns(sides: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Each side's figure from each round. Every second round reverses the last one's order."""
    found: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(rounds):
        order = random.Random(number // 2).sample(list(sides), len(sides))
        for name in order[:: -1 if number % 2 else 1]:
            found[name].append(sides[name]())
    return found


def ratio(first: Sequence[float], second: Sequence[float]) -> float:
    return statistics.geometric_mean(a / b for a, b in zip(first, second, strict=True))


def with_interval(first: Sequence[float], second: Sequence[float]) -> str:
    import numpy as np

    low, high = np.exp(stats.ttest_rel(np.log(first), np.log(second)).confidence_interval())
    return f"{ratio(first, second):.2f}× [{low:.2f}, {high:.2f}]"
