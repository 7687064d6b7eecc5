"""Choosing the next point to try: the greatest expected improvement, and never a repeat."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtr

from threadbench._scopes.scope import limit
from threadbench._search.space import Point, Space
from threadbench._search.surrogate import Array, Seen, Surrogate

KNOB_COST = 0.004  # what a knob has to gain to be worth setting
_STARTS = 3
_CLIMBS = 3


def _neighbours(space: Space, point: Point) -> Iterator[Point]:
    for dimension in space.dimensions:
        for value in dimension.values:
            yield space.point(point | {dimension.name: value})


def _costs(points: Sequence[Point]) -> Array:
    return np.array([KNOB_COST * len(point) for point in points])


@limit(blas=1)  # idle BLAS threads would go on spinning into the next measurement
def expected(space: Space, seen: Sequence[Seen], points: Sequence[Point]) -> list[float]:
    """Scores as all the trials together suggest them, so that a lucky one is doubted."""
    if not space.dimensions:
        return [0.0] * len(points)
    return [float(score) for score in Surrogate(space, seen).predict(points)[0]]


@limit(blas=1)
def propose(
    space: Space, seen: Sequence[Seen], rng: random.Random, taken: Sequence[Point]
) -> tuple[Point, float] | None:
    """The untried point with the most to offer, and how much that is. None if none is left."""
    if not space.dimensions:
        return None
    model = Surrogate(space, seen)
    points = [each.point for each in seen]
    known = model.predict(points)[0] + _costs(points)
    visited = {repr(point) for point in (*points, *taken)}
    starts = [points[at] for at in np.argsort(known)[:_STARTS]]
    starts.append(space.point({each.name: rng.choice(each.values) for each in space.dimensions}))
    best: tuple[Point, float] | None = None
    for _ in range(_CLIMBS):
        near = {repr(each): each for start in starts for each in _neighbours(space, start)}
        fresh = [
            each for key, each in near.items() if key not in visited and space.is_sensible(each)
        ]
        if not fresh:
            break
        visited.update(near)
        mean, deviation = model.predict(fresh)
        z = (known.min() - mean - _costs(fresh)) / deviation
        gains = deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
        starts = [fresh[at] for at in np.argsort(-gains)[:_STARTS]]
        if best is None or gains.max() > best[1]:
            best = starts[0], float(gains.max())
    return best
