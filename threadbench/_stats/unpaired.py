"""Verdicts on figures that were measured at different times, and not in turns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, variance

from msgspec.structs import replace

from threadbench._stats import ratios
from threadbench._stats.ratios import Speedup

DRIFT = 0.10  # how far a machine's speed may move between two runs without either one showing it


def _welch(first: list[float], second: list[float], drift: float) -> tuple[float, float]:
    """Return Welch's 95% margin for a difference of means, and a p-value, allowing for ``drift``.

    The margin is widened by ``drift``, and the p-value tests whether the difference exceeds it.
    """
    from scipy.special import stdtr, stdtrit

    parts = [(max(1e-8, variance(side)) / len(side), len(side) - 1) for side in (first, second)]
    error = math.sqrt(sum(part for part, _ in parts))
    freedom = error**4 / sum(part**2 / degrees for part, degrees in parts)
    excess = max(0.0, abs(fmean(first) - fmean(second)) - drift)
    margin = min(ratios.WIDEST, float(stdtrit(freedom, 1 - ratios.ALPHA / 2)) * error + drift)
    return margin, float(2 * stdtr(freedom, -excess / error))


def judged(
    rows: Sequence[tuple[str, Sequence[float], Sequence[float]]], threshold: float, drift: float
) -> list[Speedup]:
    """Return a speedup for each row of unpaired figures, corrected for the number of rows.

    A row is a baseline's id, the figures of its processes, and those of the other side. Both the
    interval and the threshold are widened by ``drift``.
    """
    speedups = []
    p_values = []
    for baseline, *sides in rows:
        first, second = ([math.log(each) for each in side] for side in sides)
        mean = fmean(first) - fmean(second)
        pairs = min(len(first), len(second))
        low = high = None
        p_value = 1.0
        if pairs > 1:
            margin, p_value = _welch(first, second, math.log1p(drift))
            low = math.exp(mean - margin)
            high = math.exp(mean + margin)
        p_values.append(p_value)
        speedups.append(
            Speedup(
                baseline=baseline,
                paired=False,
                pairs=pairs,
                ratio=math.exp(mean),
                low=low,
                high=high,
                verdict=ratios.verdict(math.exp(mean), low, high, threshold + drift),
            )
        )
    return [
        replace(each, verdict="unsure") if each.verdict in ratios.CHANGED and not passed else each
        for each, passed in zip(speedups, ratios.benjamini_hochberg(p_values), strict=True)
    ]
