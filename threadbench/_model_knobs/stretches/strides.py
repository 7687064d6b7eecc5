"""Arithmetic on sizes and strides. An *order* lists a tensor's axes from outermost to innermost."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .sizes import Size

Sizes = tuple[Size, ...]
CHANNELS_LAST = (0, 2, 3, 1)


class Layout(NamedTuple):
    """Where a tensor's elements lie in a piece of memory."""

    strides: Sizes
    offset: Size = 0


def dense_strides(sizes: Sizes, order: Sequence[int] | None = None) -> Sizes:
    strides: list[Size] = [1] * len(sizes)
    step: Size = 1
    for axis in reversed(range(len(sizes)) if order is None else order):
        strides[axis] = step
        step *= sizes[axis]
    return tuple(strides)


def order_of(sizes: Sizes, strides: Sizes) -> list[int]:
    """Return a tensor's axes from outermost to innermost. Size-1 and broadcast axes come first."""
    moving = [axis for axis, size in enumerate(sizes) if size != 1 and strides[axis] != 0]
    still = [axis for axis in range(len(sizes)) if axis not in moving]
    return [*still, *sorted(moving, key=strides.__getitem__, reverse=True)]


def same_strides(sizes: Sizes, one: Sizes, other: Sizes) -> bool:
    return all(size == 1 or a == b for size, a, b in zip(sizes, one, other, strict=True))


def is_dense(sizes: Sizes, strides: Sizes) -> bool:
    """Whether the elements fill their memory, in some order, with no gap and no repeat."""
    return same_strides(sizes, strides, dense_strides(sizes, order_of(sizes, strides)))


def merged(axes: Iterable[tuple[Size, Size]]) -> list[tuple[Size, Size]]:
    """The fewest (size, stride) pairs that reach the same elements in the same order."""
    found: list[tuple[Size, Size]] = []
    for size, stride in axes:
        if size == 1:
            continue
        if found and found[-1][1] == size * stride:
            found[-1] = found[-1][0] * size, stride
        else:
            found.append((size, stride))
    return found


def viewed(sizes: Sizes, strides: Sizes, wanted: Sizes) -> Sizes | None:
    """Return the strides that torch gives a view of ``wanted`` sizes, or None if it must copy."""
    found: list[Size] = []
    remaining = list(wanted)
    runs = merged(zip(sizes, strides, strict=True)) or [(1, strides[-1] if strides else 1)]
    if sizes and sizes[-1] == 1 and len(runs) and runs[-1][0] != 1 and runs[-1][1] != strides[-1]:
        runs.append((1, strides[-1]))  # torch keeps the stride of trailing axes of size 1
    for count, stride in reversed(runs):
        covered: Size = 1
        while remaining and (covered != count or remaining[-1] == 1):
            found.append(covered * stride)
            covered *= remaining.pop()
        if covered != count:
            return None
    return tuple(reversed(found))


def count_of(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)
