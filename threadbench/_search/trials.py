"""The interface through which a search runs its trials, and a model of how long they take."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, Protocol

from threadbench._search.point import Point


@dataclass(frozen=True)
class Outcome:
    """The result of one run of a point: its status, its objective and the time that it took."""

    status: Literal["ok", "pruned", "failed"]
    value: float | None  # the objective, lower being better; for a pruned run, at least this
    seconds: float  # of one call
    cost: float  # the time that getting this took, without starting a process or capturing graphs
    reason: str | None = None
    peak_bytes: int | None = None
    error: float | None = None  # of a model's outputs


OutcomePair = tuple[Outcome, Outcome]


@dataclass
class CostModel:
    """Forecasts the seconds of a trial and of a fresh pair from what runs have taken so far."""

    start: float = 0.0  # from starting a process until it can be timed
    capture: float = 0.0  # of a model's graphs, in a process that has not captured them
    call: float = 0.0  # of stock's side in a pair, once it has started
    pair_starts: float = 2.0  # fewer if the two sides start together
    # The program ends so soon that ``exec`` may run it without graphs. A pair whose winner captures
    # graphs then has a third run, which does as ``exec`` would.
    is_short: bool = False
    _trials: dict[Point, float] = field(default_factory=dict)

    def note(self, point: Point, outcome: Outcome) -> None:
        if outcome.status != "failed":
            self._trials[point] = outcome.cost

    def trial(self, point: Point) -> float:
        """Return the expected seconds of a trial of ``point`` in a process that has started.

        An untried point is assumed to cost the median of the others.
        """
        return self._trials.get(point) or median(self._trials.values() or [self.call])

    def pair(self, share: float) -> float:
        """Return the expected seconds of a pair, if the winner takes ``share`` of stock's time."""
        third_run = (
            self.start + self.call * (1 + share) / 2 if self.is_short and self.capture else 0
        )
        return self.pair_starts * self.start + self.capture + self.call * (1 + share) + third_run


class Trials(Protocol):
    """Runs the points of a search, for real or in a simulation."""

    costs: CostModel

    def run(self, point: Point, stage: str, cut_off: float | None = None) -> Outcome:
        """Measure a point, and give up on a call that takes ``cut_off`` seconds."""

    def confirm(self, point: Point, pair: int) -> OutcomePair:
        """Measure stock and a point in the fresh pair of processes that has this number."""

    def seconds_before(self, points: Collection[Point]) -> float:
        """Return the seconds of process starts and graph captures needed to run ``points``."""

    def time_left(self) -> float: ...


def seconds_for(trials: Trials, points: Collection[Point]) -> float:
    """Return the expected seconds for one run of each point, including starts and captures."""
    return trials.seconds_before(points) + sum(map(trials.costs.trial, points))
