"""Trials of a command, each of which is a whole run."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import replace

from threadbench._launch.orders import StepCommand
from threadbench._measure.messages import Measurement, Task, Turn
from threadbench._measure.turns import Side, TurnSchedule
from threadbench._search.point import Point
from threadbench._studies.trials.checks import Checks
from threadbench._studies.trials.runner import Inspection, TrialRunner, TrialSetup


class CommandTrials(TrialRunner):
    """Runs each trial as one whole run of a command.

    ``first_order`` may stop stock's first run early, to see whether the program has steps.
    """

    def __init__(self, setup: TrialSetup, first_order: StepCommand | None = None) -> None:
        super().__init__(setup)
        self._checks = Checks(setup)
        self._first_order = first_order or StepCommand()
        self._check_seconds = 0.0

    def seconds_before(self, points: Collection[Point]) -> float:
        """Return the seconds of a check of the models, if any of ``points`` needs one.

        Starting the command is not counted, since it is part of a run's own time.
        """
        due = [self._checks.is_due(self.task(point).settings, is_winner=False) for point in points]
        return self._check_seconds * any(due)

    def _measure(self, task: Task, turn: Turn) -> tuple[Measurement, float]:
        started = time.monotonic()
        self._checks.run_if_due(task, False, self._stock_seconds())
        waited = time.monotonic() - started
        self._check_seconds = max(self._check_seconds, waited)
        turn = replace(turn, has_steps=True, order=None if self.stock else self._first_order)
        return self.engine.measure(None, task, turn, self._stock_seconds()), waited

    def inspect(self, measurement: Measurement, point: Point) -> Inspection:
        return self._checks.inspect(measurement, self.task(point), self.stock_runs())

    def _before_confirming(self, task: Task) -> None:
        self._checks.run_if_due(task, True, self._stock_seconds())

    def _take_pair(self, stock: Side, tuned: Side, pair: int) -> None:
        self.confirmation.take_pair(
            self.engine, pair, self.setup.seed, TurnSchedule(Turn(has_steps=True))
        )
