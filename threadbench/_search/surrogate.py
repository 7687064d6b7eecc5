"""A Gaussian process over the space, for scores that are log times.

Knobs mostly multiply a program's time, so in logs their effects add. The kernel is a sum of a term
for each knob and one for each two, and the fit learns which terms matter. optuna's own Gaussian
process would import torch, and its TPE needs many more trials on so few noisy points.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from threadbench._search.space import Point, Space

Array = NDArray[np.float64]
_LENGTH = 2.0  # in doublings of a count: over how many its effect changes
_PRIOR_WIDTH = 1.5  # of each term's log weight
_FIT_STEPS = 60
NOISE = 0.03  # a trial's usual error, until the fit finds another


class Surrogate:
    def __init__(self, space: Space, points: Sequence[Point], scores: Sequence[float]) -> None:
        self._space = space
        self._pairs = list(combinations(range(len(space.dimensions)), 2))
        self._tables = [self._table(at) for at in range(len(space.dimensions))]
        self._known = self._indices(points)
        values = np.array(scores, dtype=float)
        # How bad a bad point is matters little, and would make the surface look rough everywhere.
        best, knee = values.min(), max(0.2, float(np.median(values) - values.min()))
        excess = np.maximum(0, values - best - knee)
        values = values - excess + knee * np.log1p(excess / knee)
        self._mean = float(values.mean())
        self._fit(values - self._mean)

    def _choices(self, at: int) -> tuple[object, ...]:
        dimension = self._space.dimensions[at]
        return (
            *dimension.values,
            *(() if dimension.stock in dimension.values else [dimension.stock]),
        )

    def _table(self, at: int) -> Array:
        """How alike each two values of one knob are."""
        choices = self._choices(at)
        if not self._space.dimensions[at].is_ordered or None in choices:
            return np.eye(len(choices))
        sizes = np.array(choices, dtype=float)
        logs = np.log2(sizes + (sizes[sizes > 0].min() if sizes.min() == 0 else 0))
        apart = np.sqrt(5) * np.abs(logs[:, None] - logs) / min(_LENGTH, np.ptp(logs) / 2)
        return np.asarray((1 + apart + apart**2 / 3) * np.exp(-apart))  # Matérn 5/2

    def _indices(self, points: Sequence[Point]) -> NDArray[np.intp]:
        columns = [
            [self._choices(at).index(point.get(each.name, each.stock)) for point in points]
            for at, each in enumerate(self._space.dimensions)
        ]
        return np.array(columns, dtype=np.intp)

    def _terms(self, indices: NDArray[np.intp]) -> Array:
        """Each term's kernel between some points and the known ones."""
        single = [
            t[np.ix_(a, b)] for t, a, b in zip(self._tables, indices, self._known, strict=True)
        ]
        double = [single[first] * single[second] for first, second in self._pairs]
        return np.array([*single, *double, np.ones_like(single[0])])

    def _fit(self, values: Array) -> None:
        """Climb the marginal likelihood, with a log-normal prior on each weight and the noise."""
        terms = np.concatenate([self._terms(self._known), np.eye(len(values))[None]])
        dimensions, spread = self._space.dimensions, max(float(values.var()), 0.01)
        size = [1.0 if each.is_ordered else 0.3 for each in dimensions]
        shares = [*size, *(0.1 * size[a] * size[b] for a, b in self._pairs)]
        prior = np.log([*(np.array(shares) * 2 * spread / sum(shares)), spread, NOISE**2])
        logs = prior.copy()
        for step in range(_FIT_STEPS + 1):
            weights = np.exp(logs)
            inverse = np.linalg.inv(np.tensordot(weights, terms, 1) + 1e-6 * terms[-1])
            solved = inverse @ values
            if step < _FIT_STEPS:
                slope = weights * np.tensordot(terms, np.outer(solved, solved) - inverse, 2) / 2
                logs += np.clip(0.4 * (slope - (logs - prior) / _PRIOR_WIDTH**2), -0.5, 0.5)
        self._weights, self._inverse, self._solved = weights[:-1], inverse, solved

    def predict(self, points: Sequence[Point]) -> tuple[Array, Array]:
        """Each point's expected score, and the standard deviation of that."""
        cross = np.tensordot(self._weights, self._terms(self._indices(points)), 1)
        variance = self._weights.sum() - ((cross @ self._inverse) * cross).sum(1)
        return self._mean + cross @ self._solved, np.sqrt(np.maximum(variance, 1e-12))
