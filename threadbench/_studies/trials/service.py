"""Trials of a service, each of which is one run of its load."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace

from threadbench._errors import shown
from threadbench._measure.messages import MeasureError, Measurement, Task, Turn
from threadbench._measure.service.runner import ServiceRunner
from threadbench._measure.turns import Side, TurnSchedule
from threadbench._search.point import Point
from threadbench._studies.trials import output_checks
from threadbench._studies.trials.checks import Checks
from threadbench._studies.trials.runner import Inspection, TrialRunner, TrialSetup

# How wrk, hey and ab report failed requests. They exit with status 0 all the same.
_FAILED_REQUESTS = re.compile(
    r"^.*(?:Non-2xx|Socket errors|Error distribution|\[[45]\d\d\]\s+\d+ responses).*$", re.MULTILINE
)


def failed_requests(measurement: Measurement) -> str | None:
    """Return the line in which a load generator reports failed requests, if there is one."""
    found = _FAILED_REQUESTS.search(measurement.output)
    return " ".join(found[0].split()) if found else None


class ServiceTrials(TrialRunner):
    """Runs each trial of a service as one run of its load.

    Trials share a server where their knobs allow it. The confirmation's pairs start their own.
    """

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__(setup)
        runner = self.engine.command_runner()
        assert isinstance(runner, ServiceRunner)
        self._runner = runner
        self._checks = Checks(setup)

    def seconds_before(self, points: Collection[Point]) -> float:
        tasks = [self.task(point) for point in points]
        keys = {self._runner.start_key(task) for task in tasks}
        return self.costs.start * (len(keys) - any(map(self._runner.serves, tasks)))

    def _run(self, task: Task, turn: Turn, is_winner: bool) -> Measurement:
        checks = self._checks.is_due(task.settings, is_winner)
        measured = self.engine.measure(None, task, replace(turn, keeps_server=True, checks=checks))
        assert measured.service is not None
        if checks:
            self._checks.note(task.settings, measured.service.errors)
        return measured

    def _measure(self, task: Task, turn: Turn) -> tuple[Measurement, float]:
        measured = self._run(task, turn, is_winner=False)
        assert measured.service is not None
        self.costs.start = max(self.costs.start, measured.service.start_seconds)
        if not self.stock:  # only the first trial warms up with a whole run of the load
            return measured, measured.service.start_seconds + 0.7 * measured.call_seconds
        return measured, measured.service.start_seconds

    def inspect(self, measurement: Measurement, point: Point) -> Inspection:
        """Inspect a run, raising MeasureError if the load or server shows errors unlike stock's.

        A server that answers with errors is fast, so new errors of any kind fail a run.
        """
        stock = self.stock_runs()
        if point:
            line = failed_requests(measurement)
            if line and not any(map(failed_requests, stock)):
                raise MeasureError("failed", f"its load reported {shown(line)}, unlike stock's")
            logs = [each.service.log if each.service else "" for each in (measurement, *stock)]
            if reason := output_checks.trouble(logs[0], logs[1:]):
                raise MeasureError("failed", reason)
        return self._checks.inspect(measurement, self.task(point), stock)

    def _before_confirming(self, task: Task) -> None:
        if self._checks.is_due(task.settings, is_winner=True):
            self._run(task, Turn(), is_winner=True)

    def _take_pair(self, stock: Side, tuned: Side, pair: int) -> None:
        self.confirmation.take_pair(self.engine, pair, self.setup.seed, TurnSchedule(Turn()))
