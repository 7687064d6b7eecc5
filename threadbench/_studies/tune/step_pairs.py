"""Confirming on steps: stock and the winner start afresh, as ``exec`` would, and take turns."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from threadbench._launch.orders import Order
from threadbench._machine import memory
from threadbench._measure.command.run import CommandRun
from threadbench._measure.command.runner import CommandRunner
from threadbench._measure.command.steps import Checked
from threadbench._measure.messages import MeasureError, Measurement, Turn
from threadbench._measure.turns import Side
from threadbench._records.schema import STEP_NAMES, STEPS_PHASE
from threadbench._studies.tune.conduct import is_too_few
from threadbench._studies.tune.stretch import Stretch, span

_ROOM_FOR_TWO = 3  # times stock's peak, since keeping freed memory takes more


class StepPairs:
    """Where two runs cannot be alive at once, one follows the other."""

    def __init__(self, runner: CommandRunner, stretch: Stretch, peak_bytes: int) -> None:
        self._runner = runner
        self._stretch = stretch
        has_room = _ROOM_FOR_TWO * peak_bytes < memory.available()
        self.most_runs = 2 if stretch.is_alone and has_room else 1

    def _orders(self, checks: bool) -> list[Order]:
        """A check is in the last step, where what it warms up can no longer help."""
        stretch = self._stretch
        turns = stretch.turns() if self.most_runs > 1 else stretch.turns()[-2:]
        orders = [Order(step, stretch.kind, reports=False) for step in turns]
        orders[-1] = orders[-1]._replace(checks=checks, reports=not stretch.is_whole)
        return orders + [Order(kind=stretch.kind)] * stretch.is_whole

    def _run(
        self, sides: Sequence[Side], runs: Sequence[CommandRun], pair: int, checks: bool
    ) -> None:
        """The second side is the one that is checked."""
        orders = [self._orders(False), self._orders(checks)]
        turns = range(len(orders[0]))
        ways = (0, 1), (1, 0)
        if self.most_runs > 1:
            plan = [(at, turn) for turn in turns for at in ways[(pair + turn) % 2]]
        else:
            plan = [(at, turn) for at in ways[pair % 2] for turn in turns]
        for at, turn in plan:
            try:
                if not runs[at].usage:
                    runs[at].go(orders[at][turn], self._runner.limits(Turn()))
                if turn == turns[-1]:
                    sides[at].measurements.append(
                        self._runner.measurement(runs[at], sides[at].task.settings)
                    )
                    runs[at].close()
            except MeasureError as error:
                sides[at].error = error
                return

    def _on_steps(self, measurement: Measurement, count: int) -> Measurement:
        assert measurement.command is not None
        stretch = self._stretch
        ends = measurement.command.steps.leader.ends[stretch.kind]
        whole = measurement.samples if stretch.is_whole and len(ends) == stretch.count else {}
        steps = {STEPS_PHASE: [span(ends, stretch.skipped, count)]}
        return replace(measurement, samples=steps | whole)

    def _attempt(self, sides: list[Side], pair: int, checks: bool) -> list[Checked]:
        with contextlib.ExitStack() as stack:
            runs = [stack.enter_context(self._runner.run_of(each.task, True)) for each in sides]
            self._run(sides, runs, pair, checks)
        stretch = self._stretch
        stock, tuned = (
            min(stretch.count, len(run.steps.leader.ends[stretch.kind])) for run in runs
        )
        if any(side.error for side in sides):
            return []
        if min(stock, tuned) <= stretch.skipped or is_too_few(tuned, [stock, stretch.count]):
            made = f"it made {tuned} {STEP_NAMES[stretch.kind]}s, and stock {stock}"
            sides[1].error = MeasureError("failed", made)
            return []
        for side in sides:
            side.measurements[0] = self._on_steps(side.measurements[0], min(stock, tuned))
        if checks:  # the peak is the check's
            sides[1].measurements[0] = replace(sides[1].measurements[0], peak_bytes=0)
        return runs[1].steps.leader.errors

    def take(self, stock: Side, tuned: Side, pair: int, checks: bool) -> list[Checked]:
        """Add a measurement to both sides, or an error to one. Returns what the check found."""
        fresh = [Side(each.label, each.task) for each in (stock, tuned)]
        errors = self._attempt(fresh, pair, checks)
        has_failed = any(side.error for side in fresh)
        if has_failed and self.most_runs > 1:  # the two may have wanted the same port or file
            self.most_runs = 1
            return self.take(stock, tuned, pair, checks)
        for side, own in zip((stock, tuned), fresh, strict=True):
            side.error = own.error
            side.measurements += [] if has_failed else own.measurements
        return errors
