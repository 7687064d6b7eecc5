"""Checking that a command's runs do the same work as stock's, and its models give like outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from threadbench._launch.orders import StepCommand
from threadbench._measure.command.steps import Checked
from threadbench._measure.messages import Measurement, Task, Turn
from threadbench._records.schema import Metric, error_metrics
from threadbench._settings.catalogue import MODEL_KNOBS
from threadbench._settings.settings import Settings, values
from threadbench._settings.values import Value
from threadbench._studies.trials import output_checks
from threadbench._studies.trials.accuracy import UNCHECKED
from threadbench._studies.trials.runner import Inspection, TrialSetup

CHECK_STEPS = 6  # a check takes as long as this many steps at the most
_CHECKED_CALLS = 4  # a pipeline of several models has called each by then


def model_knobs(settings: Settings) -> dict[str, Value]:
    return {name: value for name, value in values(settings).items() if name in MODEL_KNOBS}


class _Finding(NamedTuple):
    """What the check of one choice of model knobs has found."""

    knobs: dict[str, Value]
    metrics: dict[str, Metric]
    objection: str | None


class Checks:
    """Checks a command's model outputs and gradients, and caches the findings by model knobs."""

    def __init__(self, setup: TrialSetup) -> None:
        self._setup = setup
        self._found: list[_Finding] = []

    def note(self, settings: Settings, errors: Sequence[Checked]) -> None:
        """Record a check of ``settings``, from ``errors`` with one entry for each model.

        The knobs pass only if every model could be checked.
        """
        known = [each for each in errors if each]
        gradients = [gradient for _, gradient, _ in known if gradient is not None]
        metrics, objection = {}, UNCHECKED
        if known and len(known) == len(errors):
            metrics = error_metrics(max(each[0] for each in known), max(gradients, default=None))
            mismatches = filter(None, (mismatch for _, _, mismatch in known))
            too_large = self._setup.goal.tolerance.objection(metrics, bool(settings.precision))
            objection = too_large or next(mismatches, "")
        self._found.append(_Finding(model_knobs(settings), metrics, objection or None))

    def _latest(self, settings: Settings) -> _Finding | None:
        knobs = model_knobs(settings)
        own = (each for each in reversed(self._found) if each.knobs == knobs)
        return next(own, None if knobs else _Finding({}, {}, None))

    def is_due(self, settings: Settings, is_winner: bool) -> bool:
        """Return whether the model knobs of ``settings`` still need a check.

        A subset of knobs that have passed needs none, unless it is the winner or sets
        ``precision``.
        """
        if self._latest(settings):
            return False
        if is_winner or settings.precision:
            return True
        knobs = model_knobs(settings).items()
        return not any(not each.objection and knobs <= each.knobs.items() for each in self._found)

    def run_if_due(self, task: Task, is_winner: bool, expected_seconds: float) -> None:
        """Check a task's model knobs in a separate run, if they still need a check.

        The run is separate because a check takes time and memory, and calls the model's hooks.
        """
        if self.is_due(task.settings, is_winner):
            turn = Turn(has_steps=True, order=StepCommand(_CHECKED_CALLS, "call", checks=True))
            facts = self._setup.engine.measure(None, task, turn, expected_seconds).command
            assert facts is not None
            self.note(task.settings, facts.steps.leader.errors)

    def inspect(self, run: Measurement, task: Task, stock: Sequence[Measurement]) -> Inspection:
        """Return the findings for a run's model knobs.

        Raises MeasureError if the run did less work than stock's.
        """
        is_like = task.params == self._setup.params
        if not (is_like and task.settings == Settings()):
            output_checks.check(run, stock, is_like)
        found = self._latest(task.settings)
        return Inspection(found.metrics, found.objection) if found else Inspection({})
