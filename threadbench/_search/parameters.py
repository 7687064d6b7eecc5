"""Converting between the points of a search and the parameters of optuna's trials."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from threadbench._search.point import STOCK, Point
from threadbench._search.space import Dimension, Space
from threadbench._search.surrogate import ScoredPoint
from threadbench._settings.values import spell


def _choice(value: Any) -> Any:
    return value if type(value) in (int, float) else spell(value)


def _distribution(dimension: Dimension) -> BaseDistribution:
    """Return a dimension's optuna distribution. Numbers are ordered, on a log scale if positive."""
    values = dimension.values
    if not dimension.is_ordered:
        return CategoricalDistribution([_choice(value) for value in values])
    kind = IntDistribution if all(type(value) is int for value in values) else FloatDistribution
    return kind(min(values), max(values), log=min(values) > 0)


class MeasuredTrial(NamedTuple):
    """A measured trial's point, its value and whether it succeeded.

    A pruned trial's value is only a bound, and that trial cannot win.
    """

    point: Point
    value: float | None
    is_ok: bool


def as_seen(tried: Iterable[MeasuredTrial]) -> list[ScoredPoint]:
    """Return the log scores of stock and of every trial, as input for the Gaussian process.

    A trial without a value counts as no better than stock.
    """
    trials = (
        ScoredPoint(p, math.log(value or 1), at_least=not (value and ok)) for p, value, ok in tried
    )
    return [ScoredPoint(STOCK, 0.0), *trials]


class Parameters:
    """Converts the points of one space to and from the parameters of an optuna study."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.distributions = {each.name: _distribution(each) for each in space.dimensions}
        self._points: dict[int, Point] = {}

    def of(self, point: Point) -> dict[str, Any]:
        return {d.name: _choice(point.get(d.name, d.stock)) for d in self.space.dimensions}

    def point(self, params: Mapping[str, Any]) -> Point:
        """Convert optuna's ``params`` to the nearest point that ``Space.is_sensible`` accepts.

        A sampler may choose any combination of values.
        """
        wanted = {}
        for each in self.space.dimensions:
            given = params.get(each.name, each.stock)
            wanted[each.name] = next((v for v in each.values if _choice(v) == given), given)
        return self.space.sensible(wanted)

    def _point_of(self, trial: FrozenTrial) -> Point:
        if trial.number not in self._points:
            self._points[trial.number] = self.point(trial.params)
        return self._points[trial.number]

    def tried(self, study: Study) -> list[MeasuredTrial]:
        return [
            MeasuredTrial(
                self._point_of(each), each.user_attrs["value"], each.state == TrialState.COMPLETE
            )
            for each in study.get_trials(deepcopy=False)
            if "status" in each.user_attrs and each.state.is_finished()
        ]

    def taken(self, study: Study) -> dict[int, Point]:
        """Return the points that have been measured or are being measured, by trial number."""
        return {
            each.number: self._point_of(each)
            for each in study.get_trials(deepcopy=False)
            if len(each.params) == len(self.distributions)
            and (each.state == TrialState.RUNNING or "status" in each.user_attrs)
        }
