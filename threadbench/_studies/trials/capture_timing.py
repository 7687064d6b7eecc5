"""Finding out whether ``exec`` should capture a command's graphs early.

By itself, ``exec`` cannot know how long a program will run, and so it waits before it captures. A
tune can find out, and the profile then tells ``exec`` not to wait.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

from threadbench._launch.orders import StepCommand
from threadbench._measure.command.run import CommandRun
from threadbench._measure.command.runner import CommandRunner
from threadbench._measure.command.steps import StepLogs
from threadbench._measure.messages import MeasureError, Measurement, Task, Turn
from threadbench._studies.trials import output_checks
from threadbench._studies.trials.step_window import StepWindow, span


class CaptureTiming:
    """Decides, in a confirmation's first pair, whether the winner's graphs are captured early."""

    def __init__(self, runner: CommandRunner, window: StepWindow) -> None:
        self._runner = runner
        self._window = window
        self.is_early: bool | None = None  # None until a winner has captured a graph

    def note_stopped_run(self, run: CommandRun) -> None:
        """Decide on early capture by whether the winner's run saves the time that capture took.

        ``run`` is paused at the end of the step window. It is resumed for the steps that it needs
        to break even, but only if they take less time than it has had so far.
        """
        window, logs = self._window, run.steps
        ends = logs.leader.ends[window.kind]
        if self.is_early is not None or not logs.capture_seconds or len(ends) < window.count:
            return
        timed = window.count - window.skipped
        step = span(ends, window.skipped, window.count) / timed
        saved = window.seconds / timed - step
        needed = math.ceil(logs.capture_seconds / saved) + window.skipped if saved > 0 else math.inf
        seconds = (needed - len(ends)) * step
        affordable = window.start_seconds + logs.capture_seconds + ends[-1]
        if 0 < seconds < affordable and not (window.is_limit or run.usage):
            order = StepCommand(int(needed), window.kind, reports=False)
            with contextlib.suppress(MeasureError):  # stock's own run may fail there too
                run.go(order, self._runner.limits(Turn(cut_off=affordable), seconds))
        self.is_early = len(ends) >= needed

    def _steps_and_capture(self, logs: StepLogs) -> float:
        return max(logs.leader.ends[self._window.kind], default=math.inf) + logs.capture_seconds

    def whole_run(self, task: Task, warm: Measurement, stock: Sequence[Measurement]) -> Measurement:
        """Return a whole run of the winner that captures its graphs as ``exec`` would.

        ``warm`` is a whole run that captured early. Another run waits to capture, and ``exec`` will
        do as the faster of the two did. Raises MeasureError if that other run fails, or does less
        than the runs in ``stock``.
        """
        assert warm.command is not None
        window, early = self._window, warm.command.steps
        if self.is_early or not early.capture_seconds:
            return warm
        with self._runner.run_of(task, has_steps=True) as run:
            expected = window.start_seconds + window.ends[-1] + window.end_seconds
            run.go(
                StepCommand(kind=window.kind, is_warm=False), self._runner.limits(Turn(), expected)
            )
            waiting = self._runner.measurement(run, task.settings)
        output_checks.check(waiting, stock, is_like=True)
        if self.is_early is None:
            self.is_early = self._steps_and_capture(early) < self._steps_and_capture(run.steps)
        return warm if self.is_early else waiting
