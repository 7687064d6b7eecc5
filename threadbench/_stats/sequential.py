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
HUGE = 2.0  # a ratio beyond this has to repeat itself
_REPEATS = 2
_PRECISION = 0.1  # of the prior: it expects an effect of about three times the pairs' spread
_LEAST_SPREAD = 1e-3  # pairs that agree better than this, as memory does, do so by rounding
_PAIRS_FOR_A_TRIM = 8  # for about so many pairs, the highest and the lowest are set aside
_FEWEST_TO_SHARE = 8  # rows. Fewer may be phases of the same calls, which tell each other nothing


class _Trimmed(NamedTuple):
    """Log ratios in summary, less the wildest."""

    mean: float
    variance: float
    pairs: int


def _trimmed(logs: Sequence[float]) -> _Trimmed:
    """Yuen's trimmed mean, with the variance and count that make a t-test on it come out right.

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
    """Quiet neighbours never make a row look steadier than it was."""
    own = _trimmed(logs)
    squares = borrowed.freedom * max(borrowed.variance, _noise(own).variance)
    return own._replace(variance=own.variance + squares / own.pairs)


def p_value(logs: Sequence[float], borrowed: Noise = UNKNOWN) -> float:
    """One over the evidence that the logs' true centre is not 0."""
    mean, variance, n = _with_loan(logs, borrowed)
    explained = n / (n + _PRECISION) * mean**2 / (mean**2 + variance)
    return float(math.sqrt(1 + n / _PRECISION) * (1 - explained) ** ((n + borrowed.freedom) / 2))


def margin(logs: Sequence[float], borrowed: Noise = UNKNOWN) -> float | None:
    """How far from the logs' centre a true one can be before ``p_value`` falls below α."""
    _, variance, n = _with_loan(logs, borrowed)
    if n < FEWEST_PAIRS:
        return None
    unexplained = (ratios.ALPHA**2 / (1 + n / _PRECISION)) ** (1 / (n + borrowed.freedom))
    share = (1 - unexplained) * (n + _PRECISION) / n
    return min(ratios.WIDEST, math.sqrt(variance * share / (1 - share)))


def _repeated(logs: Sequence[float]) -> bool:
    """Whether the last pairs bear out a difference that those before them had already shown."""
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
    """A speedup for each baseline's id and log ratios, corrected for the number of them.

    If ``jobs`` share a comparison, each one's rows get that share of the allowance for error.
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
