"""Trials of a torch program, each on a few of its steps.

A run serves trial after trial, each on the next few steps, and a new one is started only for other
start-up knobs or when the steps are used up. A trial's figure is the time of stock's whole window
of steps, scaled by how the trial's own steps compare with the same steps of stock.
"""

from __future__ import annotations

import math
import time
from collections.abc import Collection
from dataclasses import replace
from weakref import WeakKeyDictionary

from threadbench._launch.orders import StepCommand
from threadbench._measure.command.run import CommandRun
from threadbench._measure.messages import MeasureError, Measurement, OutOfTime, Task, Turn
from threadbench._measure.turns import Side
from threadbench._measure.watchdog import Limits
from threadbench._records.schema import STEP_NAMES, STEPS_PHASE
from threadbench._report import text
from threadbench._search.point import Point
from threadbench._search.policy import POLICY
from threadbench._search.trials import Outcome
from threadbench._settings.knobs.model import capture_allowance
from threadbench._settings.settings import Settings, values
from threadbench._studies.trials.checks import CHECK_STEPS, Checks, model_knobs
from threadbench._studies.trials.runner import Inspection, TrialRunner, TrialSetup
from threadbench._studies.trials.step_pairs import StepPairs
from threadbench._studies.trials.step_window import StepWindow, span


def _at_start(task: Task) -> Task:
    return replace(task, settings=Settings(**values(task.settings, "start-up")))


def _capture_key(task: Task) -> str:
    return repr((_at_start(task), model_knobs(task.settings)))


class StepTrials(TrialRunner):
    """Runs each trial on a few steps of a program, within the window found by stock's first run."""

    def __init__(self, setup: TrialSetup, first_run: Measurement, window: StepWindow) -> None:
        super().__init__(setup)
        self._checks = Checks(setup)
        assert first_run.command is not None
        resident = first_run.command.steps.leader.resident[window.kind][: window.count]
        self.stock = [
            replace(first_run, samples={STEPS_PHASE: [window.seconds]}, resident=resident)
        ]
        self.phase = STEPS_PHASE
        self.window = window
        # A limit on memory needs each trial's own peak.
        self.is_live = window.is_alone and self.goal.most_bytes == math.inf
        runner = self.engine.command_runner()
        assert runner is not None
        self._runner = runner
        self._pairs = StepPairs(runner, window, first_run)
        self.costs.start = window.start_seconds
        self.costs.call = window.ends[-1] + window.end_seconds
        self.costs.is_short = window.is_whole
        self._waiting: list[tuple[Task, CommandRun]] = []  # the one used longest ago comes first
        self._captures: WeakKeyDictionary[CommandRun, set[str]] = WeakKeyDictionary()
        self._steps_seconds = 0.0  # of the last trial, with its warm-up

    @property
    def timed(self) -> str:
        window = self.window
        return text.plural(window.count - window.skipped, STEP_NAMES[window.kind])

    @property
    def captures_early(self) -> bool:
        return bool(self._pairs.capture.is_early)

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop()[1].close()

    def first_outcome(self) -> Outcome:
        seconds = self.window.seconds
        cost = span(self.window.ends, 0, (self.window.trial(0) or (0, 1))[1])
        return Outcome("ok", seconds, seconds, cost, None, self.stock[0].peak_bytes)

    def stock_runs(self) -> list[Measurement]:
        """Return stock's first and confirming runs, without its trials, which are partial runs."""
        return self.stock[:1] + self.confirmed_stock()

    def _position(self, run: CommandRun) -> int:
        return len(run.steps.leader.ends[self.window.kind])

    def _waiting_for(self, task: Task) -> CommandRun | None:
        return next((run for own, run in self._waiting if own == _at_start(task)), None)

    def seconds_before(self, points: Collection[Point]) -> float:
        """Return the seconds of process starts and graph captures needed to run ``points``.

        A run captures its graphs anew for each choice of model knobs.
        """
        tasks = [*map(self.task, points)]
        starts = {
            repr(_at_start(t)) if self.is_live else repr(t)
            for t in tasks
            if not self._waiting_for(t)
        }
        captures = {_capture_key(t) for t in tasks if capture_allowance(values(t.settings))}
        return self.costs.start * len(starts) + self.costs.capture * len(
            captures - self._captured()
        )

    def _captured(self) -> set[str]:
        return {key for _, run in self._waiting for key in self._captures.get(run, ())}

    def inspect(self, measurement: Measurement, point: Point) -> Inspection:
        return self._checks.inspect(measurement, self.task(point), self.stock_runs())

    def _limits(self, run: CommandRun, task: Task, order: StepCommand, turn: Turn) -> Limits:
        position = self._position(run)
        seconds = span(self.window.ends, position, order.until)
        seconds += CHECK_STEPS * max(self.window.ends[0], seconds) if order.checks else 0
        seconds += 0 if position else self.window.start_seconds
        slack = POLICY.slack_seconds + capture_allowance(values(task.settings))
        cut_off = None if task.settings.compile else (1 + POLICY.far_too_slow) * seconds + slack
        return self._runner.limits(replace(turn, cut_off=cut_off), seconds)

    def _go(self, run: CommandRun, task: Task, order: StepCommand, turn: Turn) -> None:
        run.go(order, self._limits(run, task, order, turn))
        if run.usage:
            made = f"{self._position(run)} {STEP_NAMES[self.window.kind]}s"
            raise MeasureError("failed", f"it ended after {made}, where stock went on")

    def _timed(self, run: CommandRun, task: Task, turn: Turn, warm: int, until: int) -> Measurement:
        kind = self.window.kind
        knobs = values(task.settings, "live") | model_knobs(task.settings) if self.is_live else None
        checks = self._checks.is_due(task.settings, is_winner=False)
        checked_before = len(run.steps.leader.errors)
        captured_before = run.steps.capture_seconds
        position = self._position(run)
        if warm > position:
            self._go(run, task, StepCommand(warm, kind, 0, knobs, checks, reports=False), turn)
            knobs = None
        self._go(run, task, StepCommand(until, kind, 0, knobs, checks), turn)
        measurement = self._runner.measurement(run, task.settings)
        self._captures.setdefault(run, set()).add(_capture_key(task))
        # A first start is cold, and a first capture finds nothing in the caches.
        self.costs.start = min(self.costs.start, run.steps.start_seconds)
        if not captured_before:  # a later capture in a run is cheaper, but each pair makes a first
            self.costs.capture = run.steps.capture_seconds or self.costs.capture
        if checks:
            self._checks.note(task.settings, run.steps.leader.errors[checked_before:])
        share = span(run.steps.leader.ends[kind], warm, until) / span(self.window.ends, warm, until)
        samples = {STEPS_PHASE: [share * self.window.seconds]}
        peak = (
            0 if self.is_live else measurement.peak_bytes
        )  # a live run's peak covers all its trials
        resident = run.steps.leader.resident[kind][warm:until]
        if task.settings != Settings():
            self._refuse_growth(resident, self.stock[0].resident[warm:until])
        self._steps_seconds = span(run.steps.leader.ends[kind], position, until)
        return replace(measurement, samples=samples, peak_bytes=peak, resident=[])

    def _in_live_run(self, task: Task, turn: Turn) -> Measurement:
        run = self._waiting_for(task)
        self._waiting = [each for each in self._waiting if each[1] is not run]
        if run is None:
            while len(self._waiting) >= self._pairs.most_runs:
                self._waiting.pop(0)[1].close()
            run = self._runner.run_of(_at_start(task), has_steps=True)
        self._waiting.append((_at_start(task), run))
        steps = self.window.trial(self._position(run))
        assert steps is not None
        try:
            measurement = self._timed(run, task, turn, *steps)
        except MeasureError:
            had_company = len(self._waiting) > 1 and not self._position(run)
            self.close()
            if not had_company:
                raise
            self._pairs.most_runs = 1  # the other may hold a port or a lock
            return self._in_live_run(task, turn)
        if not run.steps.is_only_computing(self.window.kind):
            self._pairs.most_runs = 1
        if not self.window.trial(self._position(run)):
            self._waiting.pop()[1].close()
        return measurement

    def _measure(self, task: Task, turn: Turn) -> tuple[Measurement, float]:
        if self.time_left() <= 0:
            raise OutOfTime
        started = time.monotonic()
        if self.is_live:
            measurement = self._in_live_run(task, turn)
        else:
            self._checks.run_if_due(task, False, self._stock_seconds())
            with self._runner.run_of(task, has_steps=True) as run:
                measurement = self._timed(run, task, turn, self.window.skipped, self.window.count)
        return measurement, time.monotonic() - started - self._steps_seconds

    def _before_confirming(self, task: Task) -> None:
        self.close()
        if not self.is_live:
            self._checks.run_if_due(task, True, self._stock_seconds())

    def _take_pair(self, stock: Side, tuned: Side, pair: int) -> None:
        if tuned.error:
            return
        settings = tuned.task.settings
        checks = self._checks.is_due(settings, is_winner=True)
        errors = self._pairs.take(stock, tuned, pair, checks)
        if checks and not (stock.error or tuned.error):
            self._checks.note(settings, errors)
