"""Where a series of times moved to a new level and stayed there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

import numpy as np
from numpy.typing import NDArray

from threadbench._stats.unpaired import DRIFT

_SHORTEST_LEVEL = 2  # one odd run is no shift
_SURE = 5.0  # standard errors; high, since the best of all places is tested
_NOISE_PER_STEP = 1 / 0.954  # normal noise's deviation, over its median successive difference


def _cuts(logs: NDArray[np.float64], noise: float) -> list[int]:
    """Return the indices at which ``logs`` changes level, found by binary segmentation.

    Shorter windows are searched too, so that a short level is cut out whole.
    """
    cuts = []
    waiting = [(0, len(logs))]
    while waiting:
        start, end = waiting.pop()
        width = end - start
        best = (_SURE, 0)
        while width >= 2 * _SHORTEST_LEVEL:
            for first in range(start, max(start + 1, end - width // 2), width // 2):
                part = logs[first : min(end, first + width)]
                sizes = np.arange(_SHORTEST_LEVEL, len(part) - _SHORTEST_LEVEL + 1)
                if len(sizes):
                    sums = np.cumsum(part - part.mean())[sizes - 1]
                    scores = np.abs(sums) / np.sqrt(sizes * (1 - sizes / len(part))) / noise
                    best = max(best, (float(scores.max()), first + int(sizes[scores.argmax()])))
            width = 0 if best[1] else width // 4
        if best[1]:
            cuts.append(best[1])
            waiting += [(start, best[1]), (best[1], end)]
    return sorted(cuts)


def shifts(seconds: Sequence[float]) -> list[tuple[int, float]]:
    """Return the index at which each new level begins, with its ratio to the one before."""
    if len(seconds) < 2 * _SHORTEST_LEVEL:
        return []
    raw = np.log(seconds)
    noise = max(0.01, _NOISE_PER_STEP * float(np.median(np.abs(np.diff(raw)))))
    # The median of three removes a lone spike, and leaves a step where it is.
    padded = np.concatenate([raw[1:2], raw, raw[-2:-1]])
    logs = np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0)
    edges = [0, *_cuts(logs, noise), len(logs)]
    listed = logs.tolist()
    while True:
        levels = [median(listed[start:end]) for start, end in pairwise(edges)]
        steps = [after - before for before, after in pairwise(levels)]
        least = min(steps, key=abs, default=math.inf)
        if abs(least) > max(math.log1p(DRIFT), 2 * noise):
            return [(at, math.exp(step)) for at, step in zip(edges[1:], steps, strict=False)]
        del edges[1 + steps.index(least)]
