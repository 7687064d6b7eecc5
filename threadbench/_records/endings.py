"""Deciding how a tune ended, from a result written by any release."""

from __future__ import annotations

import math

from threadbench._records.profile import judged
from threadbench._records.schema import Document, Shortfall, TuneEnding

RULED_OUT = 1.1  # an interval that ends below this shows that there is no gain


def of(document: Document) -> tuple[TuneEnding, Shortfall | None]:
    """Return how a tune ended and, if it was inconclusive, why.

    An older result does not store these, so they are derived from its figures.
    """
    tuning = document.tuning
    if tuning is None or not document.complete:
        return TuneEnding.INCONCLUSIVE, Shortfall.BUDGET
    if tuning.ending:
        return tuning.ending, tuning.shortfall
    if tuning.confirmed:
        return TuneEnding.FASTER, None
    tried = document.rows[1:]
    speedups = filter(None, (judged(row, tuning.objective) for row in tried))
    if any(row.status == "failed" for row in tried):
        return TuneEnding.INCONCLUSIVE, Shortfall.FAILURE
    if tuning.gains:  # it keeps within a limit on memory
        return TuneEnding.NO_GAIN, None
    if not tuning.searched:
        limit = Shortfall.BUDGET if tuning.seconds_wanted else Shortfall.TRIALS
        return TuneEnding.INCONCLUSIVE, limit
    if any((each.high or math.inf) > RULED_OUT for each in speedups):
        return TuneEnding.INCONCLUSIVE, Shortfall.NOISE
    return TuneEnding.NO_GAIN, None
