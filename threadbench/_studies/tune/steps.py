"""A command as what ``tune`` measures, judged on its steps.

A run serves trial after trial, each on the next few steps, and a new one is started only for other
start-up knobs or when the steps are used up. A trial's figure is the time of stock's whole stretch,
scaled by how its own steps compare with the same steps of stock.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import replace

from threadbench._launch.orders import Order
from threadbench._machine.identity import Machine
from threadbench._measure.command.run import CommandRun
from threadbench._measure.messages import MeasureError, Measurement, OutOfTime, Task, Turn
from threadbench._measure.turns import Side
from threadbench._measure.watch import Limits
from threadbench._records.schema import STEP_NAMES, STEPS_PHASE
from threadbench._report import text
from threadbench._search.guesses import program_guesses
from threadbench._search.space import Point, Space
from threadbench._search.study import Search
from threadbench._search.tuner import IN_STEPS, Outcome, Tuner
from threadbench._settings.knobs.model import capture_allowance
from threadbench._settings.settings import Settings, values
from threadbench._studies.tune.command import CommandSubject, model_knobs
from threadbench._studies.tune.step_pairs import StepPairs
from threadbench._studies.tune.stretch import Stretch, span
from threadbench._studies.tune.subject import Brief

_FAR_TOO_SLOW = 4.0  # times stock. Cutting a trial off costs the next one a start
_SLACK_SECONDS = 5.0
_CHECK_STEPS = 6  # what a check costs at the most


def _at_start(task: Task) -> Task:
    return replace(task, settings=Settings(**values(task.settings, "start-up")))


class StepSubject(CommandSubject):
    """It goes on from stock's first run, which has shown the stretch."""

    def __init__(self, brief: Brief, first_run: Measurement, stretch: Stretch) -> None:
        super().__init__(brief)
        assert first_run.command is not None
        resident = first_run.command.steps.leader.resident[stretch.kind][: stretch.count]
        self.stock = [
            replace(first_run, samples={STEPS_PHASE: [stretch.seconds]}, resident=resident)
        ]
        self.phase = STEPS_PHASE
        self.stretch = stretch
        # A limit on memory needs each trial's own peak.
        self.is_live = stretch.is_alone and self.goal.most_bytes == math.inf
        runner = self.engine.command_runner()
        assert runner is not None
        self._runner = runner
        self._pairs = StepPairs(runner, stretch, self.stock[0].peak_bytes)
        self._start_seconds = stretch.start_seconds  # the shortest so far: a first start is cold
        self._capture_seconds = 0.0  # that a fresh run may need
        self._waiting: list[tuple[Task, CommandRun]] = []  # the one used longest ago comes first

    @property
    def timed(self) -> str:
        stretch = self.stretch
        return text.plural(stretch.count - stretch.skipped, STEP_NAMES[stretch.kind])

    def guesses(self, space: Space, machine: Machine) -> list[Point]:
        return program_guesses(space, machine, self.is_live)

    def tuner(self, search: Search, stock: list[Outcome], must_change: bool) -> Tuner:
        return Tuner(self, search, stock, must_change, IN_STEPS, starts=self)

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop()[1].close()

    def first_outcome(self) -> Outcome:
        seconds = self.stretch.seconds
        return Outcome("ok", seconds, seconds, min(seconds, 2.0), None, self.stock[0].peak_bytes)

    def stock_runs(self) -> list[Measurement]:
        """A trial of stock is only a part of a run."""
        return self.stock[:1] + self.confirmed_stock()

    def _position(self, run: CommandRun) -> int:
        return len(run.steps.leader.ends[self.stretch.kind])

    def _waiting_for(self, task: Task) -> CommandRun | None:
        return next((run for own, run in self._waiting if own == _at_start(task)), None)

    def seconds_before(self, point: Point) -> float:
        """What a trial has to wait for."""
        if self._waiting_for(self.task(point)):
            return 0.0
        return self._start_seconds + self.stretch.ends[0]

    def pair_seconds(self, best: Outcome) -> float:
        stretch = self.stretch
        around = self._start_seconds + stretch.end_seconds
        steps = stretch.ends[-1] * (1 + best.seconds / stretch.seconds)
        return 2 * around + steps + self._capture_seconds

    def _limits(self, run: CommandRun, task: Task, order: Order, turn: Turn) -> Limits:
        position = self._position(run)
        seconds = span(self.stretch.ends, position, order.until)
        seconds += _CHECK_STEPS * max(self.stretch.ends[0], seconds) if order.checks else 0
        seconds += 0 if position else self.stretch.start_seconds
        slack = _SLACK_SECONDS + capture_allowance(values(task.settings))
        cut_off = None if task.settings.compile else _FAR_TOO_SLOW * seconds + slack
        return self._runner.limits(replace(turn, cut_off=cut_off), seconds)

    def _go(self, run: CommandRun, task: Task, order: Order, turn: Turn) -> None:
        run.go(order, self._limits(run, task, order, turn))
        if run.usage:
            made = f"{self._position(run)} {STEP_NAMES[self.stretch.kind]}s"
            raise MeasureError("failed", f"it ended after {made}, where stock went on")

    def _timed(self, run: CommandRun, task: Task, turn: Turn, warm: int, until: int) -> Measurement:
        kind = self.stretch.kind
        knobs = values(task.settings, "live") | model_knobs(task.settings) if self.is_live else None
        checks = self.checks.is_due(task.settings, is_winner=False)
        checked_before = len(run.steps.leader.errors)
        if warm > self._position(run):
            self._go(run, task, Order(warm, kind, 0, knobs, checks, reports=False), turn)
            knobs = None
        self._go(run, task, Order(until, kind, 0, knobs, checks), turn)
        measurement = self._runner.measurement(run, task.settings)
        self._capture_seconds = max(self._capture_seconds, run.steps.capture_seconds)
        self._start_seconds = min(self._start_seconds, run.steps.start_seconds)
        if checks:
            self.checks.note(task.settings, run.steps.leader.errors[checked_before:])
        share = span(run.steps.leader.ends[kind], warm, until) / span(
            self.stretch.ends, warm, until
        )
        samples = {STEPS_PHASE: [share * self.stretch.seconds]}
        peak = (
            0 if self.is_live else measurement.peak_bytes
        )  # a live run's is that of all its trials
        resident = run.steps.leader.resident[kind][warm:until]
        if task.settings != Settings():
            self._refuse_growth(resident, self.stock[0].resident[warm:until])
        return replace(measurement, samples=samples, peak_bytes=peak, resident=[])

    def _in_live_run(self, task: Task, turn: Turn) -> Measurement:
        run = self._waiting_for(task)
        self._waiting = [each for each in self._waiting if each[1] is not run]
        if run is None:
            while len(self._waiting) >= self._pairs.most_runs:
                self._waiting.pop(0)[1].close()
            run = self._runner.run_of(_at_start(task), has_steps=True)
        self._waiting.append((_at_start(task), run))
        steps = self.stretch.trial(self._position(run))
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
        if not run.steps.is_only_computing(self.stretch.kind):
            self._pairs.most_runs = 1
        if not self.stretch.trial(self._position(run)):
            self._waiting.pop()[1].close()
        return measurement

    def _measure(self, slot: Hashable, task: Task, turn: Turn) -> Measurement:
        if self.time_left() <= 0:
            raise OutOfTime
        if self.is_live:
            return self._in_live_run(task, turn)
        self._check(task, is_winner=False)
        with self._runner.run_of(task, has_steps=True) as run:
            return self._timed(run, task, turn, self.stretch.skipped, self.stretch.count)

    def run(
        self, point: Point, stage: str, cut_off: float | None = None, fresh: int | None = None
    ) -> Outcome:
        """An outcome's cost leaves out the start, which not every trial has."""
        waited = self.seconds_before(point)
        outcome = super().run(point, stage, cut_off, fresh)
        if outcome.status != "ok":
            self.close()  # what it has printed would count against the next trial too
        return replace(outcome, cost=max(outcome.cost - waited, 0.1))

    def _before_confirming(self, task: Task) -> None:
        self.close()
        if not self.is_live:
            self._check(task, is_winner=True)

    def _take_pair(self, stock: Side, tuned: Side, pair: int) -> None:
        if tuned.error:
            return
        settings = tuned.task.settings
        checks = self.checks.is_due(settings, is_winner=True)
        errors = self._pairs.take(stock, tuned, pair, checks)
        if checks and not (stock.error or tuned.error):
            self.checks.note(settings, errors)
