"""How time falls as threads are added: Amdahl's serial fraction, and where the gains end."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from threadbench._stats import noise
from threadbench._stats.ratios import THRESHOLD, t_quantile

WORTH_DOUBLING = 1.1  # the least gain for which twice the threads are said to pay


class SerialFraction(NamedTuple):
    """The share of one thread's time that more threads do not shorten, with its 95% interval."""

    value: float
    low: float | None
    high: float | None


def _fitted(counts: Sequence[int], seconds: Sequence[float]) -> float:
    """Return the serial fraction from a fit of ``serial + parallel / count`` to the times.

    The fit is by least squares on relative errors.
    """
    ones = [1 / each for each in seconds]
    shares = [1 / count / each for count, each in zip(counts, seconds, strict=True)]
    cross = sum(a * b for a, b in zip(ones, shares, strict=True))
    serial = sum(ones) * sum(b * b for b in shares) - sum(shares) * cross
    parallel = sum(shares) * sum(a * a for a in ones) - sum(ones) * cross
    return serial / (serial + parallel) if serial + parallel > 0 else 1.0


def serial_fraction(seconds: Mapping[int, Sequence[float]]) -> SerialFraction:
    """Estimate Amdahl's serial fraction from each thread count's time in every round.

    Each round of processes is fitted by itself, and the spread of the fits gives the interval.
    """
    counts = sorted(seconds)
    fits = [_fitted(counts, times) for times in zip(*map(seconds.get, counts), strict=False)]
    error, freedom = noise.error_of_mean(fits, noise.UNKNOWN)

    def clipped(value: float) -> float:
        return min(1.0, max(0.0, value))

    mean = fmean(fits)
    if not freedom:
        return SerialFraction(clipped(mean), None, None)
    margin = t_quantile(freedom) * error
    return SerialFraction(clipped(mean), clipped(mean - margin), clipped(mean + margin))


def last_count_that_pays(seconds: Mapping[int, float]) -> int:
    """Return the smallest thread count beyond which more threads do not pay.

    A larger count pays if it gains 10% for each doubling, and at least 5% in all.
    """

    def pays(fewer: int, more: int) -> bool:
        needed = max(1 + THRESHOLD, WORTH_DOUBLING ** math.log2(more / fewer))
        return seconds[fewer] / seconds[more] >= needed

    counts = sorted(seconds)
    return next(n for n in counts if not any(pays(n, more) for more in counts if more > n))
