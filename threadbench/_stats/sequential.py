"""Verdicts that stay valid however often they are looked at, and whenever sampling stops.

The evidence against "no difference" is a t-test's likelihood ratio, averaged over a normal prior on
the effect size. With no true difference it is a martingale, so the chance that it ever reaches
1/α is at most α. Its reciprocal goes into Benjamini and Hochberg's rule in place of a p-value,
which then holds under any dependence between the rows. That is exact for normal noise, and a
simulation in the tests checks it for heavy tails, trimming, and noise that many rows share.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from threadbench._stats import noise, ratios
from threadbench._stats.noise import UNKNOWN, Noise
from threadbench._stats.ratios import Speedup

FEWEST_PAIRS = 3  # fewer can rule nothing out
HUGE = 2.0  # a ratio beyond this is believed only once further pairs repeat it
_REPEATS = 2
_PRECISION = 0.1  # of the prior: it expects an effect of about three times the pairs' spread
_LEAST_SPREAD = 1e-3  # pairs that agree better than this, as memory does, do so by rounding
_PAIRS_FOR_A_TRIM = 8  # for about so many pairs, the highest and the lowest are set aside
_FEWEST_TO_SHARE = 8  # rows needed to pool variance, as fewer may be phases of the same calls


class _Trimmed(NamedTuple):
    """The mean, variance and count of some log ratios, with the most extreme left out."""

    mean: float
    variance: float
    pairs: int


def _trimmed(logs: Sequence[float]) -> _Trimmed:
    """Return Yuen's trimmed mean, with the variance and count that a t-test on it needs.

    On a busy machine a pair is now and then off by a large factor, and would hide any real change.
    """
    ordered = sorted(logs)
    cut = (len(logs) + 1) // _PAIRS_FOR_A_TRIM
    kept = ordered[cut : len(ordered) - cut]
    winsorised = [*kept, *[kept[0], kept[-1]] * cut]
    centre = fmean(winsorised)
    variance = sum((each - centre) ** 2 for each in winsorised) / len(kept)
    return _Trimmed(fmean(kept), max(_LEAST_SPREAD**2, variance), len(kept))


def _noise(own: _Trimmed) -> Noise:
    freedom = own.pairs - 1
    return Noise(own.variance * own.pairs / freedom, freedom) if freedom else UNKNOWN


def _with_loan(logs: Sequence[float], borrowed: Noise) -> _Trimmed:
    """Return the trimmed summary of ``logs``, with the pooled variance ``borrowed`` added in.

    The pooled variance counts as at least the row's own, so quiet rows cannot narrow a noisy one.
    """
    own = _trimmed(logs)
    squares = borrowed.freedom * max(borrowed.variance, _noise(own).variance)
    return own._replace(variance=own.variance + squares / own.pairs)


def p_value(logs: Sequence[float], borrowed: Noise = UNKNOWN) -> float:
    """Return an always-valid p-value: one over the evidence that the logs' true mean is not 0."""
    mean, variance, n = _with_loan(logs, borrowed)
    explained = n / (n + _PRECISION) * mean**2 / (mean**2 + variance)
    return float(math.sqrt(1 + n / _PRECISION) * (1 - explained) ** ((n + borrowed.freedom) / 2))


def margin(logs: Sequence[float], borrowed: Noise = UNKNOWN) -> float | None:
    """Return the half-width of the always-valid interval, or None with too few pairs.

    It is how far the true mean can be from that of ``logs`` before ``p_value`` falls below α.
    """
    _, variance, n = _with_loan(logs, borrowed)
    if n < FEWEST_PAIRS:
        return None
    unexplained = (ratios.ALPHA**2 / (1 + n / _PRECISION)) ** (1 / (n + borrowed.freedom))
    share = (1 - unexplained) * (n + _PRECISION) / n
    return min(ratios.WIDEST, math.sqrt(variance * share / (1 - share)))


def _repeated(logs: Sequence[float]) -> bool:
    """Return whether the last pairs repeat a difference that the earlier pairs had shown."""
    before = logs[:-_REPEATS]
    after = logs[-_REPEATS:]
    if len(before) < FEWEST_PAIRS or p_value(before) > ratios.ALPHA:
        return False
    return all(each / _trimmed(before).mean > 0.5 for each in after)


def _loans(rows: Sequence[Sequence[float]]) -> list[Noise]:
    if len(rows) < _FEWEST_TO_SHARE:
        return [UNKNOWN] * len(rows)
    # Noisy rows get the most pairs, and must not have the most say for that.
    noises = (_noise(_trimmed(logs)) for logs in rows)
    alike = (Noise(each.variance, min(each.freedom, FEWEST_PAIRS - 1)) for each in noises)
    return list(noise.pooled_from_others(dict(enumerate(alike))).values())


def judged(
    rows: Sequence[tuple[str, Sequence[float]]], threshold: float, jobs: int = 1
) -> list[Speedup]:
    """Return a speedup for each row, with verdicts corrected for the number of rows.

    Each row is a baseline's id and its log ratios. If several Slurm ``jobs`` share a comparison,
    each job's rows get an equal share of the error rate.
    """
    speedups = []
    loans = _loans([logs for _, logs in rows])
    p_values = [jobs * p_value(logs, loan) for (_, logs), loan in zip(rows, loans, strict=True)]
    passed = ratios.benjamini_hochberg(p_values)
    for (baseline, logs), loan, discovered in zip(rows, loans, passed, strict=True):
        mean = _trimmed(logs).mean
        reach = margin(logs, loan)
        low, high = (None, None) if reach is None else map(math.exp, (mean - reach, mean + reach))
        verdict = ratios.verdict(math.exp(mean), low, high, threshold)
        believed = discovered and (abs(mean) < math.log(HUGE) or _repeated(logs))
        speedups.append(
            Speedup(
                baseline=baseline,
                pairs=len(logs),
                ratio=math.exp(mean),
                low=low,
                high=high,
                verdict="unsure" if verdict in ratios.CHANGED and not believed else verdict,
            )
        )
    return speedups
