"""The range of a program's steps on which it is timed, chosen from stock's first run."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from threadbench._launch.orders import StepCommand, StepKind
from threadbench._measure.messages import Measurement
from threadbench._search.policy import POLICY

MAX_STEPS = 10**7
_SMALLEST_SHARE = 0.05  # of the whole run
_LEAVING_SECONDS = 3.0  # what Python may take to exit


def first_order(steps: int | None, budget: float | None) -> StepCommand:
    """Return the step command that says how far stock's first run goes."""
    if steps:
        return StepCommand(steps)
    seconds = POLICY.longest_window
    if budget:
        seconds = min(seconds, max(POLICY.shortest_window, budget * POLICY.window_share))
    return StepCommand(POLICY.fewest_steps, seconds=seconds)


def span(ends: Sequence[float], after: int, until: int) -> float:
    """Return the seconds from the end of step ``after`` to that of ``until``, counted from 1."""
    return max(1e-9, ends[until - 1] - (ends[after - 1] if after else 0.0))


@dataclass(frozen=True)
class StepWindow:
    """The window of steps on which a program is judged, with their end times under stock."""

    kind: StepKind
    ends: Sequence[float]
    is_whole: bool  # the program ends after these steps
    start_seconds: float
    end_seconds: float
    is_alone: bool  # one thread of one process makes the steps, so they can be paused
    is_computing: bool = True  # see StepLogs.is_only_computing
    is_limit: bool = False  # the user has asked for this many steps, so no run may make more

    @classmethod
    def of(cls, first_run: Measurement, steps: int | None, cpus: int) -> StepWindow | None:
        """Return the window of steps in stock's first run, or None if the run made no steps.

        It is also None if whole runs would judge the program better, and ``steps`` is not given.
        """
        assert first_run.command is not None
        logs = first_run.command.steps
        ends = logs.leader.ends[logs.kind]
        if not ends:
            return None
        is_whole = first_run.command.has_ended and len(ends) <= (steps or len(ends))
        start = logs.start_seconds
        end = max(0.0, first_run.call_seconds - start - ends[-1]) if is_whole else 0.0
        is_threaded = bool(logs.said("is_threaded"))
        is_alone = logs.processes == 1 and not is_threaded
        is_computing = logs.is_only_computing(logs.kind)
        window = cls(
            logs.kind, ends[:steps], is_whole, start, end, is_alone, is_computing, bool(steps)
        )
        is_in_step = logs.processes == 1 or None not in logs.said("rank")
        parallel_before = logs.leader.facts["pools_before"] / max(1, cpus - 1)
        is_the_work = (
            ends[-1] > _SMALLEST_SHARE * start
            and parallel_before < max(1.0, ends[-1] / 2)
            and end < max(_LEAVING_SECONDS, ends[-1] / 2)
        )
        suits = len(ends) >= POLICY.fewest_steps and is_in_step and not is_threaded and is_the_work
        return window if steps or suits else None

    @property
    def count(self) -> int:
        return len(self.ends)

    @property
    def skipped(self) -> int:
        """The number of leading steps that are not timed, which is 0 or 1.

        A first step is slower than the rest, and is timed only if the window is the whole run or a
        single step.
        """
        return int(not self.is_whole and self.count > 1)

    @property
    def seconds(self) -> float:
        return span(self.ends, self.skipped, self.count)

    def _step_after(self, step: int, seconds: float) -> int:
        """Return the step by which ``seconds`` have passed since ``step``, or else the last."""
        passed = self.ends[step - 1] if step else 0.0
        return min(self.count, max(step, bisect_left(self.ends, passed + seconds)) + 1)

    def trial(self, position: int) -> tuple[int, int] | None:
        """Return the steps that end a trial's warm-up and its timing, or None if too few are left.

        ``position`` is the number of steps that the run has made.
        """
        is_long = self.seconds > POLICY.long_step * self.count
        warm = position + (int(position == 0) if is_long else POLICY.warm_up_steps)
        if position == 0:
            warm = min(warm, self.count - 1)
        if warm >= self.count:
            return None
        wanted = min(POLICY.step_trial_seconds, self.seconds / 4)
        until = self._step_after(warm, wanted)
        is_enough = position == 0 or span(self.ends, warm, until) > wanted / 2
        return (warm, until) if is_enough else None

    def turns(self) -> list[int]:
        """Return the steps at which two runs change turns. The last step is a turn of its own."""
        steps = [1]
        while steps[-1] < self.count - 1:
            steps.append(min(self.count - 1, self._step_after(steps[-1], POLICY.step_turn_seconds)))
        return sorted({*steps, self.count})
