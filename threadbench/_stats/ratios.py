"""Paired speedups, their intervals and their verdicts."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from threadbench._stats import noise
from threadbench._stats.noise import UNKNOWN, Noise

THRESHOLD = 0.05  # a smaller relative difference is never judged faster or slower
ALPHA = 0.05
CHANGED = ("faster", "slower")
WIDEST = 50.0  # in log units: keeps an interval from two wild pairs finite


Verdict = Literal["faster", "slower", "same", "unsure"]

Positive = Annotated[float, Meta(gt=0)]


class Speedup(Struct, frozen=True, kw_only=True):
    """How many times better a side is than its baseline, with the 95% interval."""

    baseline: str
    paired: bool = True
    pairs: Annotated[int, Meta(ge=1)]
    ratio: Positive
    low: Positive | None = None
    high: Positive | None = None
    verdict: Verdict
    freedom: Positive | None = None  # the degrees of freedom of a t interval


def t_quantile(freedom: float) -> float:
    from scipy.special import stdtrit  # scipy.stats takes five times as long to import

    return float(stdtrit(freedom, 1 - ALPHA / 2))


def verdict(
    ratio: float, low: float | None, high: float | None, threshold: float = THRESHOLD
) -> Verdict:
    edge = 1 + threshold
    if low is None or high is None:
        return "unsure"
    if ratio > edge and low > 1:
        return "faster"
    if ratio < 1 / edge and high < 1:
        return "slower"
    return "same" if low > 1 / edge and high < edge else "unsure"


def interval(
    logs: Sequence[float], borrowed: Noise = UNKNOWN
) -> tuple[float, float | None, float | None]:
    """Return the geometric mean of figures given as logs, and the ends of its 95% interval."""
    mean = statistics.fmean(logs)
    error, freedom = noise.error_of_mean(logs, borrowed)
    if not freedom:
        return math.exp(mean), None, None
    margin = min(WIDEST, t_quantile(freedom) * error)
    return math.exp(mean), math.exp(mean - margin), math.exp(mean + margin)


def logs_of(baseline: Sequence[float], other: Sequence[float]) -> list[float]:
    return [math.log(first / second) for first, second in zip(baseline, other, strict=False)]


def paired(baseline_id: str, baseline: Sequence[float], other: Sequence[float]) -> Speedup:
    """Return the speedup of ``other`` over ``baseline``, each with one figure for every pair."""
    return of_logs(baseline_id, logs_of(baseline, other))


def of_logs(baseline_id: str, logs: Sequence[float], borrowed: Noise = UNKNOWN) -> Speedup:
    ratio, low, high = interval(logs, borrowed)
    return Speedup(
        baseline=baseline_id,
        pairs=len(logs),
        ratio=ratio,
        low=low,
        high=high,
        verdict=verdict(ratio, low, high),
        freedom=len(logs) - 1 + borrowed.freedom or None,
    )


def p_value(speedup: Speedup) -> float:
    """Return the probability of a ratio this far from 1 if there is no true difference."""
    from scipy.special import stdtr

    if speedup.low is None or speedup.high is None:
        return 1.0
    freedom = speedup.freedom or speedup.pairs - 1
    error = math.log(speedup.high / speedup.low) / 2 / t_quantile(freedom)
    distance = abs(math.log(speedup.ratio))
    return float(2 * stdtr(freedom, -distance / error)) if error else float(not distance)


def benjamini_hochberg(p_values: Sequence[float]) -> list[bool]:
    """Return whether each p-value passes Benjamini and Hochberg's control of false discoveries."""
    ranked = enumerate(sorted(p_values), 1)
    cut = max((p for rank, p in ranked if p <= ALPHA * rank / len(p_values)), default=-1.0)
    return [chance <= cut for chance in p_values]


def corrected(speedups: Sequence[Speedup]) -> list[Speedup]:
    """Return the speedups with their verdicts corrected for multiple comparisons.

    A difference that does not pass Benjamini and Hochberg's rule becomes ``unsure``.
    """
    passed = iter(benjamini_hochberg([p_value(each) for each in speedups if each.low is not None]))
    judged = []
    for each in speedups:
        alone = verdict(each.ratio, each.low, each.high)
        doubted = each.low is not None and not next(passed) and alone in CHANGED
        judged.append(replace(each, verdict="unsure" if doubted else alone))
    return judged
