"""The variance of paired measurements, pooled among rows that were measured alike.

Three pairs say little about their own spread, and one says nothing. So a row also uses the variance
pooled from other rows, but with only a few degrees of freedom, since it may be noisier than they
are.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import fmean, median
from typing import NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)

_MOST_LENT = 5.0  # the most degrees of freedom that a row gets from pooled variance
# A machine's state lasts for minutes and favours one side, so more pairs do not average it away.
_LASTING_SHARE = 0.1  # of a pair's variance
_UNSEEN = 2.0  # scales the variance of a row with one pair, whose longer calls may drift more
USUAL_DEVIATION = 0.03  # of a pair, on a shared machine
_WILDEST = 9.0  # times the median variance: one row's stall is not every row's noise


class Noise(NamedTuple):
    """The variance of a pair's log ratio, and the degrees of freedom that it rests on."""

    variance: float = 0.0
    freedom: float = 0.0


UNKNOWN = Noise()


def of_logs(logs: Sequence[float]) -> Noise:
    if len(logs) < 2:
        return UNKNOWN
    mean = fmean(logs)
    freedom = len(logs) - 1
    return Noise(sum((each - mean) ** 2 for each in logs) / freedom, freedom)


def pooled(noises: Iterable[Noise]) -> Noise:
    known = [each for each in noises if each.freedom]
    freedom = sum(each.freedom for each in known)
    if not freedom:
        return UNKNOWN
    return Noise(sum(each.variance * each.freedom for each in known) / freedom, freedom)


def of_twins(noises: Sequence[Noise]) -> Noise:
    """Pool the variances of figures that were measured on the same calls.

    Such figures are not independent, so their degrees of freedom are not summed.
    """
    return Noise(pooled(noises).variance, max(each.freedom for each in noises))


def capped_for_sharing(known: Noise) -> Noise:
    return Noise(known.variance, min(known.freedom, _MOST_LENT))


def pooled_from_others(noises: Mapping[K, Noise]) -> dict[K, Noise]:
    """Return, for each row, the variance pooled from all the other rows."""
    variances = [each.variance for each in noises.values() if each.freedom]
    ceiling = _WILDEST * median(variances) if variances else 0.0
    squares = {key: min(each.variance, ceiling) * each.freedom for key, each in noises.items()}
    all_squares = sum(squares.values())
    all_freedom = sum(each.freedom for each in noises.values())
    told = dict.fromkeys(noises, UNKNOWN)
    for key, each in noises.items():
        if freedom := all_freedom - each.freedom:
            variance = max(0.0, all_squares - squares[key]) / freedom
            told[key] = capped_for_sharing(Noise(variance, freedom))
    return told


def error_of_mean(logs: Sequence[float], borrowed: Noise) -> tuple[float, float]:
    """Return the standard error of the mean of ``logs``, and its degrees of freedom.

    The error includes the drift that a later run would meet. The pooled variance ``borrowed`` never
    lowers the variance below the row's own.
    """
    own = of_logs(logs)
    together = pooled([own, borrowed])
    variance = max(own.variance, together.variance)
    if not own.freedom:  # the other rows may have been measured in a quiet minute
        variance = _UNSEEN * max(variance, USUAL_DEVIATION**2)
    return math.sqrt(variance * (1 / len(logs) + _LASTING_SHARE)), together.freedom
