"""A Gaussian process over the space, for scores that are log times.

Knobs mostly multiply a program's time, so in logs their effects add. The kernel is a sum of a term
for each knob and each pair of knobs, and the fit learns which terms matter. One more term holds the
jump where pools oversubscribe the CPUs, so that the rest can be smooth. Another is a random
walk from trial to trial, which takes up the machine's drift.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfcx

from threadbench._search.encoding import Array, Encoding, Rows
from threadbench._search.point import Point
from threadbench._search.policy import POLICY


class ScoredPoint(NamedTuple):
    """A point that has been tried, with the log of its cost."""

    point: Point
    score: float
    at_least: bool = False  # its run was cut off


class Surrogate:
    """A Gaussian process that predicts any point's score from trials given in the order run."""

    def __init__(self, encoding: Encoding, seen: Sequence[ScoredPoint]) -> None:
        self._encoding = encoding
        self._pairs = np.triu_indices(len(encoding.choices), 1)
        self._tables = [self._table(at) for at in range(len(encoding.choices))]
        self._known = encoding.spelled_out(encoding.rows(each.point for each in seen))
        self._known_crowding = np.log1p(encoding.crowding(self._known))
        values = np.array([each.score for each in seen]) - self._prior_mean(self._known)
        excess = np.maximum(0, values - values.min() - POLICY.knee)
        values = values - excess + POLICY.knee * np.log1p(excess / POLICY.knee)
        self._mean = float(values.mean())
        self._fit(values - self._mean, np.array([each.at_least for each in seen]))

    def _prior_mean(self, spelled: Rows) -> Array:
        """Return each row's prior score, in which every value that often wins gains a little."""
        return -POLICY.likely_gain * self._encoding.likely_counts(spelled)

    def _table(self, at: int) -> Array:
        """Return the kernel matrix between the values of the dimension at index ``at``."""
        choices = self._encoding.choices[at]
        is_ordered = self._encoding.space.dimensions[at].is_ordered
        if not is_ordered or None in choices or len(choices) == 1:
            return np.eye(len(choices))
        sizes = np.array(choices, dtype=float)
        logs = np.log2(sizes + (sizes[sizes > 0].min() if sizes.min() == 0 else 0))
        length = min(POLICY.length_scale, np.ptp(logs) / 2)
        apart = np.sqrt(5) * np.abs(logs[:, None] - logs) / length
        return np.asarray((1 + apart + apart**2 / 3) * np.exp(-apart))  # Matérn 5/2

    def _singles(self, spelled: Rows) -> Array:
        """Return each knob's kernel matrix between some encoded points and the tried points.

        ``spelled`` has the encoded points, with the values of their unset knobs filled in.
        """
        axes = zip(self._tables, spelled.T, self._known.T, strict=True)
        return np.array([table[new][:, known] for table, new, known in axes])

    def _terms(self) -> Array:
        """Return the kernel matrix of each term among the tried points.

        The order is knobs, pairs of knobs, a constant, oversubscription, drift and noise.
        """
        singles = self._singles(self._known)
        crowding = np.outer(self._known_crowding, self._known_crowding)
        order = np.arange(len(crowding))
        others = [np.ones_like(crowding), crowding, np.minimum.outer(order, order)]
        doubles = singles[self._pairs[0]] * singles[self._pairs[1]]
        return np.concatenate([singles, doubles, others, np.eye(len(order))[None]])

    def _prior(self, spread: float) -> Array:
        """Return the prior mean of the log variance of each kernel term."""
        space = self._encoding.space
        minor = {name for name, knob in space.knobs.items() if knob.is_minor}
        counts = [each.is_ordered and each.name not in minor for each in space.dimensions]
        size = np.where(counts, 1.0, POLICY.word_share)
        shares = np.append(size, POLICY.pair_share * size[self._pairs[0]] * size[self._pairs[1]])
        others = [spread, POLICY.crowding_variance, POLICY.drift**2, POLICY.trial_noise**2]
        return np.asarray(np.log(np.append(shares * 2 * spread / shares.sum(), others)))

    def _fit(self, bounds: Array, cut_off: NDArray[np.bool_]) -> None:
        """Fit the terms' variances by gradient ascent on the likelihood, with log-normal priors.

        A run that was cut off gives only a lower bound. It is replaced by the value and variance
        that carry the same information, given the other points (expectation propagation). The
        literals here only start that iteration and keep it finite.
        """
        size = len(bounds)
        terms = self._terms().reshape(-1, size * size)
        prior = self._prior(max(float(bounds.var()), POLICY.least_variance))
        logs = prior.copy()
        values = bounds + 0.1 * cut_off
        doubt = 1e-6 + 0.01 * cut_off
        for step in range(POLICY.fit_steps + 1):
            weights = np.exp(logs)
            inverse = np.linalg.inv((weights @ terms).reshape(size, size) + np.diag(doubt))
            solved = inverse @ values
            if step == POLICY.fit_steps:
                break
            slope = weights * (terms @ (np.outer(solved, solved) - inverse).ravel()) / 2
            slope -= (logs - prior) / POLICY.prior_width**2
            logs += np.clip(POLICY.fit_rate * slope, -0.5, 0.5)
            if cut_off.any():
                mean = values - solved / inverse.diagonal()  # of each point, from all the others
                variance = np.maximum(1 / inverse.diagonal() - doubt, 1e-6)
                z = np.clip((bounds - mean) / np.sqrt(variance), -3, 10)
                lift = np.sqrt(2 / np.pi) / erfcx(z / np.sqrt(2))
                shrink = lift * (lift - z)
                stand_in = mean + np.sqrt(variance) * lift / shrink
                values = np.where(cut_off, (values + stand_in) / 2, values)
                doubt = np.where(cut_off, np.sqrt(doubt * variance * (1 / shrink - 1)), doubt)
        knobs = len(self._tables)
        self._single_weights = weights[:knobs]
        self._pair_weights = np.zeros((knobs, knobs))
        self._pair_weights[self._pairs] = weights[knobs:-4]
        self._constant, self._crowding_weight = weights[-4:-2]
        self._inverse = inverse
        self._solved = solved

    def predict(self, rows: Rows) -> tuple[Array, Array]:
        """Return each row's predicted score without the drift, and its standard deviation."""
        spelled = self._encoding.spelled_out(rows)
        singles = self._singles(spelled)
        partners = np.tensordot(self._pair_weights, singles, 1)
        crowding = np.log1p(self._encoding.crowding(spelled))
        cross = (singles * (partners + self._single_weights[:, None, None])).sum(0) + self._constant
        cross += self._crowding_weight * np.outer(crowding, self._known_crowding)
        variance = self._single_weights.sum() + self._pair_weights.sum() + self._constant
        variance += self._crowding_weight * crowding**2 - ((cross @ self._inverse) * cross).sum(1)
        mean = self._mean + self._prior_mean(spelled) + cross @ self._solved
        return mean, np.sqrt(np.maximum(variance, 1e-12))
