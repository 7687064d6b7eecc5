"""Telling memory that keeps growing from memory that settles at a higher level."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

_PARTS = 6  # a run is cut into so many, and growth must show in each part of its second half
_LEAST_IN_A_PART = 1 << 20
_LEAST_IN_ALL = 8 << 20


def _late_rises(sizes: Sequence[int]) -> list[int]:
    """Return how far the peak memory rose in each part of the second half of a run."""
    marks = [max(sizes[: len(sizes) * part // _PARTS]) for part in range(_PARTS // 2, _PARTS + 1)]
    return [after - before for before, after in pairwise(marks)]


def excess_growth(sizes: Sequence[int], stock: Sequence[int]) -> int:
    """Return the bytes by which memory was still growing beyond stock's growth, or 0 if none.

    Each series has a process's resident size at even points of the same work. A program that
    collects its results grows under stock too, and a faster one does the same growing sooner. So
    only growth that also leads to a higher peak counts.
    """
    if len(sizes) < _PARTS or not stock:
        return 0
    own = _late_rises(sizes)
    usual = _late_rises(stock) if len(stock) >= _PARTS else [0] * len(own)
    excess = min(sum(own) - sum(usual), max(sizes) - max(stock))
    return excess if min(own) >= _LEAST_IN_A_PART and excess >= _LEAST_IN_ALL else 0
