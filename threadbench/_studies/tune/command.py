"""A command as what ``tune`` measures, each run being a whole one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from threadbench._launch.orders import Order
from threadbench._machine.identity import Machine
from threadbench._measure.command.steps import Checked
from threadbench._measure.messages import Measurement, Task, Turn
from threadbench._records.schema import Metric, error_metrics
from threadbench._search.guesses import program_guesses
from threadbench._search.space import Point, Space
from threadbench._search.tuner import Outcome
from threadbench._settings.catalogue import MODEL_KNOBS
from threadbench._settings.settings import Settings, values
from threadbench._studies.tune import conduct
from threadbench._studies.tune.accuracy import UNCHECKED, Tolerance
from threadbench._studies.tune.subject import Brief, TuneSubject

_CHECKED_CALLS = 4  # a pipeline of several models has called each by then


def model_knobs(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in values(settings).items() if name in MODEL_KNOBS}


class _Finding(NamedTuple):
    """What the check of one choice of model knobs has found."""

    knobs: dict[str, Any]
    metrics: dict[str, Metric]
    objection: str | None


class Checks:
    """What has been found of the outputs and gradients under each choice of model knobs."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._found: list[_Finding] = []

    def note(self, settings: Settings, errors: Sequence[Checked]) -> None:
        """``errors`` has an entry for each model. Knobs pass only if every one could be checked."""
        known = [each for each in errors if each]
        gradients = [gradient for _, gradient, _ in known if gradient is not None]
        metrics, objection = {}, UNCHECKED
        if known and len(known) == len(errors):
            metrics = error_metrics(max(each[0] for each in known), max(gradients, default=None))
            mismatches = filter(None, (mismatch for _, _, mismatch in known))
            too_large = self._tolerance.objection(metrics, bool(settings.precision))
            objection = too_large or next(mismatches, "")
        self._found.append(_Finding(model_knobs(settings), metrics, objection or None))

    def _latest(self, settings: Settings) -> _Finding | None:
        knobs = model_knobs(settings)
        own = (each for each in reversed(self._found) if each.knobs == knobs)
        return next(own, None if knobs else _Finding({}, {}, None))

    def of(self, settings: Settings) -> dict[str, Metric] | None:
        """None if just these knobs are still to be checked."""
        found = self._latest(settings)
        return found and found.metrics

    def objection(self, settings: Settings) -> str | None:
        found = self._latest(settings)
        return found and found.objection

    def is_due(self, settings: Settings, is_winner: bool) -> bool:
        """In a search, fewer of the exact knobs pass if more of them have."""
        if self._latest(settings):
            return False
        if is_winner or settings.precision:
            return True
        knobs = model_knobs(settings).items()
        return not any(not each.objection and knobs <= each.knobs.items() for each in self._found)


class CommandSubject(TuneSubject):
    """Its runs are held to stock's conduct, and its models' outputs to stock's."""

    def __init__(self, brief: Brief, first_order: Order | None = None) -> None:
        super().__init__(brief)
        self.checks = Checks(self.goal.tolerance)
        self._first_order = first_order or Order()

    def guesses(self, space: Space, machine: Machine) -> list[Point]:
        return program_guesses(space, machine, is_live=False)

    def _turn(self, point: Point, stage: str, cut_off: float | None) -> Turn:
        turn = super()._turn(point, stage, cut_off)
        return replace(turn, has_steps=True, order=None if self.stock else self._first_order)

    def _confirming_turn(self) -> Turn:
        return Turn(has_steps=True)

    def _check(self, task: Task, is_winner: bool) -> None:
        """In a run of its own, as a check takes time and memory, and calls the model's hooks."""
        if self.checks.is_due(task.settings, is_winner):
            order = Order(_CHECKED_CALLS, "call", checks=True)
            turn = Turn(has_steps=True, order=order)
            facts = self.engine.measure(None, task, turn, self._stock_seconds()).command
            assert facts is not None
            self.checks.note(task.settings, facts.steps.leader.errors)

    def _measure(self, slot: Hashable, task: Task, turn: Turn) -> Measurement:
        self._check(task, is_winner=False)
        return super()._measure(slot, task, turn)

    def _before_confirming(self, task: Task) -> None:
        self._check(task, is_winner=True)

    def errors(self, measurement: Measurement, point: Point) -> dict[str, Metric]:
        return self.checks.of(self.task(point).settings) or {}

    def _objection(self, measurement: Measurement, point: Point) -> str | None:
        return self.checks.objection(self.task(point).settings)

    def _outcome(self, measurement: Measurement, point: Point, cost: float) -> Outcome:
        if point:
            conduct.check(measurement, self.stock_runs(), self.task(point).params == self.params)
        return super()._outcome(measurement, point, cost)
