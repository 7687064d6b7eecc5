"""threadbench's optuna sampler: the point with the most expected improvement for its time.

optuna's own Gaussian process imports torch, and cannot learn from a trial that was cut off.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study
from optuna.trial import FrozenTrial
from scipy.special import ndtr

from threadbench._scopes.scope import limit
from threadbench._search.encoding import Array, Encoding, Rows
from threadbench._search.parameters import Parameters, as_seen
from threadbench._search.point import STOCK, Point
from threadbench._search.policy import POLICY
from threadbench._search.surrogate import ScoredPoint, Surrogate

# Returns the seconds that a trial of a point would take, or infinity if there is no time for it.
TrialSeconds = Callable[[Point], float]


class AdditiveSampler(BaseSampler):
    """Proposes points from an additive Gaussian process, and never one that has been tried."""

    def __init__(self, parameters: Parameters, seed: int) -> None:
        self._parameters = parameters
        self._encoding = Encoding(parameters.space)
        self._seed = seed
        self._ranked: tuple[object, dict[Point, float]] = None, {}
        self.seconds: TrialSeconds = lambda point: 1.0

    def _improvements(self, model: Surrogate, rows: Rows, best: float) -> Array:
        mean, deviation = model.predict(rows)
        z = (best - mean - POLICY.knob_price * self._encoding.knob_counts(rows)) / deviation
        return np.asarray(deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)))

    @limit(blas=1)  # idle BLAS threads would go on spinning into the next measurement
    def _promising(
        self, seen: Sequence[ScoredPoint], taken: Collection[Point]
    ) -> dict[Point, float]:
        """Return untried points with their expected improvements, found by a beam search."""
        encoding = self._encoding
        space = encoding.space
        model = Surrogate(encoding, seen)
        known = encoding.rows(each.point for each in seen)
        scores = model.predict(known)[0] + POLICY.knob_price * encoding.knob_counts(known)
        rng = random.Random(f"{self._seed} {len(seen)}")
        anywhere = space.sensible({each.name: rng.choice(each.values) for each in space.dimensions})
        starts = np.vstack([known[np.argsort(scores)[: POLICY.beam]], encoding.rows([anywhere])])
        found: dict[Point, float] = {}
        for _ in range(POLICY.beam):
            rows = encoding.neighbours(starts)
            gains = self._improvements(model, rows, scores.min())
            fresh: list[Point] = []
            for at in np.argsort(-gains):
                point = encoding.point(rows[at])
                if point not in taken and point not in found and space.is_sensible(point):
                    found[point] = float(gains[at])
                    fresh.append(point)
                if len(fresh) * POLICY.beam >= POLICY.shortlist:
                    break
            if not fresh:
                break
            starts = encoding.rows(fresh[: POLICY.beam])
        return {point: gain for point, gain in found.items() if gain > POLICY.least_improvement}

    def proposal(self, study: Study) -> Point | None:
        """Return the point that ``study.ask`` would give, or None if nothing promising fits.

        Proposals are ranked by expected improvement per second, among those that there is time for.
        """
        if not self._parameters.distributions:
            return None
        tried = self._parameters.tried(study)
        taken = {STOCK, *self._parameters.taken(study).values()}
        if self._ranked[0] != (tried, taken):
            self._ranked = (tried, taken), self._promising(as_seen(tried), taken)
        seconds = {point: self.seconds(point) for point in self._ranked[1]}
        rates = {p: self._ranked[1][p] / own for p, own in seconds.items() if own < math.inf}
        return max(rates, key=rates.__getitem__, default=None)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self._parameters.distributions

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Return the parameters of the best proposal, or stock's if there is none.

        Another process may have taken the last proposal. The search then skips stock as a repeat.
        """
        return self._parameters.of(self.proposal(study) or self._parameters.space.point(STOCK))

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        raise ValueError(f"{param_name} is not in the space that this sampler was made for")


@limit(blas=1)
def expected_scores(
    parameters: Parameters, seen: Sequence[ScoredPoint], points: Sequence[Point]
) -> list[float]:
    """Predict the scores of ``points`` from all the trials, which discounts a lucky trial."""
    if not parameters.distributions:
        return [0.0] * len(points)
    encoding = Encoding(parameters.space)
    return [float(each) for each in Surrogate(encoding, seen).predict(encoding.rows(points))[0]]
