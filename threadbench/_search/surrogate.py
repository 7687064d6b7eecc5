"""A Gaussian process over the space, for scores that are log times.

Knobs mostly multiply a program's time, so in logs their effects add. The kernel is a sum of a term
for each knob and one for each two, and the fit learns which terms matter. One more term holds the
cliff where pools begin to crowd each other, so that the rest can be smooth. optuna's own Gaussian
process would import torch, and its TPE needs many more trials on so few noisy points.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfcx

from threadbench._search.guesses import is_likely
from threadbench._search.space import Point, Space

Array = NDArray[np.float64]
_LENGTH = 5.0  # in doublings of a count: over how many its effect changes
_PRIOR_WIDTH = 1.5  # of each term's log weight
_WORD_SHARE = 0.1  # of the prior, for a knob that is not a thread count, against one that is
_PAIR_SHARE = 0.3  # and for two knobs together, against the product of their own
_CROWDING = 1.0  # the expected square of what crowding costs: see Space.crowding
_KNEE = 0.4  # scores further than this above the best are squeezed together
_LIKELY_GAIN = 0.015
_FIT_STEPS = 60
_SPREAD = 0.01  # the least variance that the surface is expected to have
NOISE = 0.025  # a trial's usual error, until the fit finds another


class Seen(NamedTuple):
    """A point that has been tried, with the log of its cost."""

    point: Point
    score: float
    at_least: bool = False  # its run was cut off


class Surrogate:
    """Predicts any point's score from those that have been tried."""

    def __init__(self, space: Space, seen: Sequence[Seen]) -> None:
        self._space = space
        self._pairs = list(combinations(range(len(space.dimensions)), 2))
        self._tables = [self._table(at) for at in range(len(space.dimensions))]
        self._points = [each.point for each in seen]
        values = np.array([each.score for each in seen]) - self._hopes(self._points)
        # How bad a bad point is matters little, and would make the surface look rough everywhere.
        excess = np.maximum(0, values - values.min() - _KNEE)
        values = values - excess + _KNEE * np.log1p(excess / _KNEE)
        self._mean = float(values.mean())
        self._fit(values - self._mean, np.array([each.at_least for each in seen]))

    def _hopes(self, points: Sequence[Point]) -> Array:
        """A knob that often wins is expected to gain a little, until trials say otherwise."""
        ours = ((item for item in p.items() if item[0] not in self._space.own) for p in points)
        return np.array([-_LIKELY_GAIN * sum(starmap(is_likely, items)) for items in ours])

    def _choices(self, at: int) -> tuple[object, ...]:
        dimension = self._space.dimensions[at]
        return tuple(dict.fromkeys((*dimension.values, dimension.stock)))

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
        columns = []
        points = [self._space.spelled_out(point) for point in points]
        for at, each in enumerate(self._space.dimensions):
            choices = self._choices(at)
            columns.append([choices.index(point.get(each.name, each.stock)) for point in points])
        return np.array(columns, dtype=np.intp)

    def _crowding(self, points: Sequence[Point]) -> Array:
        return np.log1p([self._space.crowding(point) for point in points])

    def _terms(self, points: Sequence[Point]) -> Array:
        """Each term's kernel between some points and the known ones."""
        axes = zip(self._tables, self._indices(points), self._indices(self._points), strict=True)
        single = [table[np.ix_(new, known)] for table, new, known in axes]
        double = [single[first] * single[second] for first, second in self._pairs]
        crowding = np.outer(self._crowding(points), self._crowding(self._points))
        return np.array([*single, *double, np.ones_like(crowding), crowding])

    def _prior(self, spread: float) -> Array:
        """The expected log weights: of the terms, the constant, crowding and the noise."""
        # The inter-op pool serves only the forked part of a program, so it matters less.
        counts = [each.is_ordered and each.name != "inter_op" for each in self._space.dimensions]
        size = np.where(counts, 1.0, _WORD_SHARE)
        shares = np.array([*size, *(_PAIR_SHARE * size[a] * size[b] for a, b in self._pairs)])
        return np.log([*(shares * 2 * spread / shares.sum()), spread, _CROWDING, NOISE**2])

    def _fit(self, bounds: Array, cut_off: NDArray[np.bool_]) -> None:
        """Climb the marginal likelihood, with a log-normal prior on each weight and the noise.

        A run that was cut off stands in as the value and the doubt that say as much as "at least
        this" does, given the other points (expectation propagation).
        """
        terms = np.concatenate([self._terms(self._points), np.eye(len(bounds))[None]])
        prior = self._prior(max(float(bounds.var()), _SPREAD))
        logs = prior.copy()
        values = bounds + 0.1 * cut_off
        doubt = 1e-6 + 0.01 * cut_off
        for step in range(_FIT_STEPS + 1):
            weights = np.exp(logs)
            inverse = np.linalg.inv(np.tensordot(weights, terms, 1) + np.diag(doubt))
            solved = inverse @ values
            if step == _FIT_STEPS:
                break
            slope = weights * np.tensordot(terms, np.outer(solved, solved) - inverse, 2) / 2
            logs += np.clip(0.4 * (slope - (logs - prior) / _PRIOR_WIDTH**2), -0.5, 0.5)
            mean = values - solved / np.diag(inverse)  # of each point, from all the others
            variance = np.maximum(1 / np.diag(inverse) - doubt, 1e-6)
            z = np.clip((bounds - mean) / np.sqrt(variance), -3, 10)
            lift = np.sqrt(2 / np.pi) / erfcx(z / np.sqrt(2))
            shrink = lift * (lift - z)
            stand_in = mean + np.sqrt(variance) * lift / shrink
            values = np.where(cut_off, (values + stand_in) / 2, values)
            doubt = np.where(cut_off, np.sqrt(doubt * variance * (1 / shrink - 1)), doubt)
        self._weights = weights[:-1]
        self._inverse = inverse
        self._solved = solved

    def predict(self, points: Sequence[Point]) -> tuple[Array, Array]:
        """Each point's expected score, and the standard deviation of that."""
        cross = np.tensordot(self._weights, self._terms(points), 1)
        variance = self._weights[:-1].sum() + self._weights[-1] * self._crowding(points) ** 2
        variance -= ((cross @ self._inverse) * cross).sum(1)
        mean = self._mean + self._hopes(points) + cross @ self._solved
        return mean, np.sqrt(np.maximum(variance, 1e-12))
