"""A real target as a Tuner sees it: points become tasks, and measurements become outcomes."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable

from threadbench._measure.engine import Engine
from threadbench._measure.forecast import Params
from threadbench._measure.messages import CutOff, MeasureError, Measurement, Task, Turn
from threadbench._records.schema import Trial
from threadbench._search.space import Point, Space, space_for
from threadbench._search.tuner import Outcome
from threadbench._settings.knob import Situation
from threadbench._settings.settings import Settings, stored
from threadbench._studies import survey
from threadbench._studies.recorder import Recorder
from threadbench._workloads.jobs import JobInfo

_SHARE_OF_A_START = 0.7  # for each of a fresh pair's processes, which start together


class TargetSubject(ABC):
    """A target's job, for a Tuner to run. ``own`` names the parameters searched like knobs."""

    def __init__(
        self,
        engine: Engine,
        job: str,
        phase: str,
        params: Params,
        own: Collection[str] = (),
        device: str = "cpu",
    ) -> None:
        self.engine = engine
        self.job = job
        self.phase = phase
        self.params = params
        self._own = own
        self.device = device
        self.stock: list[Measurement] = []
        self.error: MeasureError | None = None  # of the last run that failed

    def task(self, point: Point) -> Task:
        own = {name: value for name, value in point.items() if name in self._own}
        knobs = {name: value for name, value in point.items() if name not in own}
        return Task(self.params | own, self.job, Settings(**knobs), self.device)

    def space(self, recorder: Recorder, info: JobInfo, thorough: bool) -> Space:
        """The knobs worth trying, once stock has run."""
        runner = self.engine.runner(survey.SEARCH_STOCK)
        situation = Situation(
            recorder.machine,
            recorder.pools,
            info.knobs,
            self.params.get("batch"),
            runner.inter_op(),
            thorough,
            runner.idle_pools(),
        )
        return space_for(situation).without({*info.ignores, *info.unused, *self._own})

    def trial(self, point: Point, outcome: Outcome, value: float | None) -> Trial:
        task = self.task(point)
        return Trial(
            params=task.params,
            phase=self.phase,
            settings=stored(task.settings),
            status=outcome.status,
            reason=outcome.reason,
            seconds=outcome.seconds if outcome.status == "ok" else None,
            ratio=value and 1 / value,
            peak_bytes=outcome.peak_bytes,
            error=outcome.error,
        )

    @abstractmethod
    def _turn(self, point: Point, stage: str, cut_off: float | None) -> Turn: ...

    @abstractmethod
    def _measure(self, slot: Hashable, task: Task, turn: Turn) -> Measurement: ...

    @abstractmethod
    def _outcome(self, measurement: Measurement, point: Point, cost: float) -> Outcome: ...

    def _least_value(self, cut_off: float) -> float | None:
        """What is known of the objective of a run that was cut off."""
        return None

    def run(
        self, point: Point, stage: str, cut_off: float | None = None, fresh: int | None = None
    ) -> Outcome:
        task = self.task(point)
        turn = self._turn(point, stage, cut_off)
        slot = survey.SEARCH_TRIALS if point else survey.SEARCH_STOCK
        slot = slot if fresh is None else ("knobs", fresh)
        start = self.engine.patience.start_seconds
        paid_for_start = 0.0 if self.engine.has_worker(slot, task) else start
        started = time.monotonic()
        try:
            measurement = self._measure(slot, task, turn)
            self.engine.release(slot, task)
            if not point:
                self.stock.append(measurement)
            running = max(time.monotonic() - started - paid_for_start, measurement.call_seconds)
            cost = running + _SHARE_OF_A_START * start
            return self._outcome(measurement, point, cost)
        except CutOff as error:
            seconds = turn.cut_off or 0.0
            cost = time.monotonic() - started
            return Outcome("pruned", self._least_value(seconds), seconds, cost, error.reason)
        except MeasureError as error:
            self.error = error
            return Outcome("failed", None, 0.0, time.monotonic() - started, error.reason)
