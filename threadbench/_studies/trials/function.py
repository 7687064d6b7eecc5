"""Trials of a function or a model, in workers that wait between them."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import replace

from threadbench._measure.messages import Measurement, Task, Turn
from threadbench._measure.turns import Side, TurnSchedule
from threadbench._search.point import STOCK, Point
from threadbench._search.policy import POLICY
from threadbench._settings.catalogue import MODEL_KNOBS
from threadbench._settings.settings import values
from threadbench._studies.survey import SEARCH_STOCK, SEARCH_TRIALS
from threadbench._studies.trials.runner import Inspection, TrialRunner, TrialSetup


class FunctionTrials(TrialRunner):
    """Runs the trials of a function or a model in resident workers.

    Stock has a worker of its own, and trials share one for each choice of start-up knobs.
    """

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__(setup)
        self.costs.start = self.engine.deadlines.start_seconds
        self.costs.pair_starts = POLICY.pair_starts
        self._is_tail = self.goal.objective.name == "tail"

    def _slot(self, task: Task) -> Hashable:
        return SEARCH_STOCK if task == self.task(STOCK) else SEARCH_TRIALS

    def seconds_before(self, points: Collection[Point]) -> float:
        wanted = [(self._slot(task), task) for task in map(self.task, points)]
        return self.costs.start * len(self.engine.lacking(wanted))

    def _measure(self, task: Task, turn: Turn) -> tuple[Measurement, float]:
        slot = self._slot(task)
        waited = 0.0 if self.engine.has_worker(slot, task) else self.costs.start
        turn = replace(
            turn,
            seconds=POLICY.tail_seconds if self._is_tail else POLICY.turn_seconds,
            warm_params=self.setup.warm_params,
            each_call=self._is_tail,
        )
        needed = self.setup.forecast.peak_bytes
        measurement = self.engine.measure(slot, task, turn, self._stock_seconds(), needed)
        self.engine.release(slot, task)
        return measurement, waited

    def inspect(self, measurement: Measurement, point: Point) -> Inspection:
        has_precision = bool(self.task(point).settings.precision)
        metrics = measurement.metrics
        return Inspection(metrics, self.goal.tolerance.objection(metrics, has_precision))

    def _before_confirming(self, task: Task) -> None:
        """Check a model's outputs against stock's, if the winner sets model knobs on the CPU."""
        if values(task.settings).keys() & MODEL_KNOBS and self.setup.device == "cpu":
            self.engine.measure(SEARCH_TRIALS, task, Turn(checks=True), self._stock_seconds())

    def _take_pair(self, stock: Side, tuned: Side, pair: int) -> None:
        schedule = TurnSchedule()
        if self._is_tail:
            schedule = TurnSchedule(Turn(POLICY.tail_seconds / schedule.turns, each_call=True))
        self.engine.retire()
        self.confirmation.take_pair(self.engine, pair, self.setup.seed, schedule)
