"""Confirming a winner on a program's steps, in pairs of fresh runs started as ``exec`` would."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace

from threadbench._launch.orders import StepCommand
from threadbench._machine import memory
from threadbench._measure.command.run import CommandRun
from threadbench._measure.command.runner import CommandRunner
from threadbench._measure.command.steps import Checked
from threadbench._measure.messages import MeasureError, Measurement, Turn
from threadbench._measure.turns import Side
from threadbench._measure.watchdog import Limits
from threadbench._records.schema import CAPTURE, STEP_NAMES, STEPS_PHASE, Metric
from threadbench._search.policy import POLICY
from threadbench._studies.trials.capture_timing import CaptureTiming
from threadbench._studies.trials.output_checks import is_too_few
from threadbench._studies.trials.step_window import StepWindow, span

_ROOM_FOR_TWO = 3  # times stock's peak, since keeping freed memory takes more


class StepPairs:
    """Runs stock and a search's winner in pairs of fresh runs, timing the program's steps.

    Taking turns step by step keeps the machine's drift out of a pair, but is fair only to programs
    that do nothing but compute. A winner may be the first to wait for its data. So the first pair
    runs one copy after the other, and the later ones take turns only if both were computing.
    """

    def __init__(self, runner: CommandRunner, window: StepWindow, first_run: Measurement) -> None:
        self._runner = runner
        self._window = window
        self._first_run = first_run
        has_room = _ROOM_FOR_TWO * first_run.peak_bytes < memory.available() - memory.headroom()
        self.most_runs = 2 if window.is_alone and window.is_computing and has_room else 1
        self._seconds_alone: float | None = None  # of the slower side, in the first pair
        self.capture = CaptureTiming(runner, window)

    @property
    def _takes_turns(self) -> bool:
        return self.most_runs > 1 and self._seconds_alone is not None

    def _orders(self, checks: bool) -> list[StepCommand]:
        """Return the step commands for one side's run.

        A check comes in the last step, where what it warms up cannot speed up later steps.
        """
        window = self._window
        turns = window.turns() if self._takes_turns else window.turns()[-2 if checks else -1 :]
        orders = [StepCommand(step, window.kind, reports=False) for step in turns]
        orders[-1] = orders[-1]._replace(checks=checks, reports=not window.is_whole)
        return orders + [StepCommand(kind=window.kind)] * window.is_whole

    def _plan(self, pair: int, checks: bool) -> list[tuple[int, StepCommand, bool]]:
        """Return a pair's turns, each as a side, a step command and whether it is the side's last.

        ``checks`` applies only to the second side.
        """
        orders = [self._orders(False), self._orders(checks)]
        ways = (0, 1), (1, 0)
        if self._takes_turns:
            turns = [(at, n) for n in range(len(orders[0])) for at in ways[(pair + n) % 2]]
        else:
            turns = [(at, n) for at in ways[pair % 2] for n in range(len(orders[at]))]
        return [(at, orders[at][n], n + 1 == len(orders[at])) for at, n in turns]

    def _limits(self) -> Limits:
        window = self._window
        expected = window.start_seconds + window.ends[-1] + window.end_seconds
        # A copy that takes this long is taken to be waiting for the other.
        cut_off = POLICY.far_too_slow * (self._seconds_alone or 0) + POLICY.slack_seconds
        return self._runner.limits(Turn(cut_off=cut_off if self._takes_turns else None), expected)

    def _run(
        self, sides: Sequence[Side], runs: Sequence[CommandRun], pair: int, checks: bool
    ) -> None:
        seconds = [0.0, 0.0]
        for at, order, is_last in self._plan(pair, checks):
            try:
                started = time.monotonic()
                if not runs[at].usage:
                    runs[at].go(order, self._limits())
                seconds[at] += time.monotonic() - started
                if is_last:
                    sides[at].measurements.append(
                        self._runner.measurement(runs[at], sides[at].task.settings)
                    )
                    if at and not self._window.is_whole:
                        self.capture.note_stopped_run(runs[at])
                    runs[at].close()
            except MeasureError as error:
                sides[at].error = error
                return
        self._seconds_alone = self._seconds_alone or max(seconds)
        if not all(run.steps.is_only_computing(self._window.kind) for run in runs):
            self.most_runs = 1

    def _on_steps(self, measurement: Measurement, count: int) -> Measurement:
        assert measurement.command is not None
        window = self._window
        logs = measurement.command.steps
        ends = logs.leader.ends[window.kind]
        whole = measurement.samples if window.is_whole and len(ends) == window.count else {}
        capture = (
            {CAPTURE: Metric(logs.capture_seconds, "s", "lower")} if logs.capture_seconds else {}
        )
        steps = {STEPS_PHASE: [span(ends, window.skipped, count)]}
        resident = logs.leader.resident[window.kind][:count]
        return replace(measurement, samples=steps | whole, resident=resident, metrics=capture)

    def _attempt(self, sides: list[Side], pair: int, checks: bool) -> list[Checked]:
        with contextlib.ExitStack() as stack:
            runs = [stack.enter_context(self._runner.run_of(each.task, True)) for each in sides]
            self._run(sides, runs, pair, checks)
        window = self._window
        stock, tuned = (min(window.count, len(run.steps.leader.ends[window.kind])) for run in runs)
        if any(side.error for side in sides):
            return []
        if min(stock, tuned) <= window.skipped or is_too_few(tuned, [stock, window.count]):
            made = f"it made {tuned} {STEP_NAMES[window.kind]}s, and stock {stock}"
            sides[1].error = MeasureError("failed", made)
            return []
        if window.is_whole:
            stock_run, warm = (side.measurements[0] for side in sides)
            try:
                like_exec = self.capture.whole_run(
                    sides[1].task, warm, [self._first_run, stock_run]
                )
            except MeasureError as error:
                sides[1].error = error
                return []
            sides[1].measurements[0] = replace(warm, samples=like_exec.samples)
        for side in sides:
            side.measurements[0] = self._on_steps(side.measurements[0], min(stock, tuned))
        if checks:  # the check's own memory would inflate the peak
            checked = sides[1].measurements[0]
            sides[1].measurements[0] = replace(
                checked, peak_bytes=0, resident=checked.resident[:-1]
            )
        return runs[1].steps.leader.errors

    def take(self, stock: Side, tuned: Side, pair: int, checks: bool) -> list[Checked]:
        """Run one pair, and return what the check of the models found.

        Both sides get a measurement, or else one gets an error.
        """
        fresh = [Side(each.label, each.task) for each in (stock, tuned)]
        took_turns = self._takes_turns
        errors = self._attempt(fresh, pair, checks)
        has_failed = any(side.error for side in fresh)
        if has_failed and took_turns:  # the two may have wanted the same port or lock
            self.most_runs = 1
            return self.take(stock, tuned, pair, checks)
        for side, own in zip((stock, tuned), fresh, strict=True):
            side.error = own.error
            side.measurements += [] if has_failed else own.measurements
        return errors
