"""The confirmation: measuring stock against the winner on fresh pairs, unused in choosing it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

from threadbench._measure.messages import OutOfTime
from threadbench._measure.pairs import pairs_until
from threadbench._search.point import Point
from threadbench._search.policy import POLICY
from threadbench._search.trials import OutcomePair, Trials
from threadbench._stats import ratios
from threadbench._stats.noise import Noise
from threadbench._stats.ratios import Speedup


def has_failed(pairs: Sequence[OutcomePair]) -> bool:
    return not all(each.status == "ok" and each.value for pair in pairs for each in pair)


def speedup_of(pairs: Sequence[OutcomePair], borrowed: Noise) -> Speedup:
    logs = [math.log((stock.value or 1) / (winner.value or 1)) for stock, winner in pairs]
    return ratios.of_logs("", logs, borrowed)


def has_verdict(pairs: Sequence[OutcomePair], borrowed: Noise) -> bool:
    """Return whether the confirmation has measured enough pairs for a verdict.

    One pair fewer than usual is enough if the winner is faster by more than ``POLICY.plain_gain``.
    """
    if len(pairs) != POLICY.fewest_pairs - 1:
        return len(pairs) >= POLICY.fewest_pairs
    speedup = speedup_of(pairs, borrowed)
    return speedup.verdict == "faster" and speedup.ratio > POLICY.plain_gain


def _is_decided(speedup: Speedup) -> bool:
    if speedup.ratio < POLICY.worth_confirming:
        return True
    is_narrow = (speedup.high or math.inf) < POLICY.narrow * (speedup.low or 0)
    is_clear = is_narrow and ratios.p_value(speedup) < POLICY.early_chance
    return is_clear and speedup.pairs > POLICY.fewest_pairs


def confirming_pairs(
    trials: Trials, winner: Point, forecast: float, borrowed: Noise
) -> list[OutcomePair]:
    """Measure pairs of stock and ``winner`` until the gain is clear or absent, or time runs out.

    ``forecast`` is the expected seconds of a pair. The fewest pairs that give a verdict are started
    even if they may not fit, since the time has no other use.
    """
    pairs: list[OutcomePair] = []

    def take(number: int) -> OutcomePair:
        nonlocal forecast
        before = trials.time_left()
        pairs.append(trials.confirm(winner, number))
        forecast = before - trials.time_left() if before < math.inf else 0.0
        return pairs[-1]

    def is_enough(_: object) -> bool:
        if has_failed(pairs) or len(pairs) == POLICY.most_pairs:
            return True
        if len(pairs) < POLICY.fewest_pairs:
            return trials.time_left() < forecast / 2
        has_time = trials.time_left() > POLICY.margin * forecast
        return not has_time or _is_decided(speedup_of(pairs, borrowed))

    with contextlib.suppress(OutOfTime):  # a slow last pair does not undo those before it
        pairs_until(is_enough, take)
    return pairs
