"""``Case``, a set of tasks that are compared, and ``CaseRun``, the loop that measures cases."""

from __future__ import annotations

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from threadbench._measure.engine import Engine
from threadbench._measure.messages import MeasureError, OutOfTime, Task
from threadbench._measure.pairs import take_pairs
from threadbench._measure.rows import call_seconds, rows_of
from threadbench._measure.turns import Side, TurnSchedule, measure_pair
from threadbench._records.schema import Missing, Row
from threadbench._records.suite import REPEATS
from threadbench._report.progress import Progress
from threadbench._settings.values import spell_all
from threadbench._studies.recorder import SET_UP, Recorder
from threadbench._workloads.jobs import JobInfo


def side_for(label: str, task: Task, info: JobInfo) -> Side:
    """Return a side for ``task``, marked as skipped if the job lacks one of the task's knobs."""
    lacking = info.lacks(task.settings)
    reason = f"{info.backend or 'this phase'} does not offer {', '.join(lacking)}"
    return Side(label, task, error=MeasureError("skipped", reason) if lacking else None)


@dataclass(eq=False)
class Case:
    """One job at one choice of parameters, with the sides that are compared there.

    ``key`` identifies the case, and is the same in every run of the same request.
    """

    key: str
    name: str
    info: JobInfo
    sides: list[Side]
    repeats: int = REPEATS
    variant: str | None = None
    pairs: int = field(default=0, init=False)  # measured so far
    pair_seconds: float = field(default=0.0, init=False)  # of the last pair, less worker starts

    @classmethod
    def broken(cls, key: str, name: str, sides: Sequence[Side]) -> Case:
        """Return a case for a benchmark that failed before it could name its phases."""
        return Case(key, name, JobInfo((SET_UP,)), list(sides))

    @property
    def title(self) -> str:
        words = (self.name, spell_all(self.sides[0].task.params), "/".join(self.info.phases))
        return " ".join(filter(None, words))

    def take_pair(self, engine: Engine, number: int, seed: int, schedule: TurnSchedule) -> None:
        started = time.monotonic() - engine.starting_seconds
        measure_pair(engine, self.sides, number, seed, schedule)
        self.pair_seconds = time.monotonic() - engine.starting_seconds - started
        self.pairs += 1
        self.learn()

    def learn(self) -> None:
        """Set each side's forecast for the next pair from its measurements so far."""
        for side in self.sides:
            side.seconds = call_seconds(side) if side.measurements else 0.0

    def row_id(self, phase: str, index: int) -> str:
        return f"{self.key}.{phase}.{index}"

    def rows(self, phase: str) -> list[Row]:
        return rows_of(self.sides, phase, self.name, self.info, partial(self.row_id, phase))

    def every_row(self) -> list[Row]:
        return [row for phase in self.info.phases for row in self.rows(phase)]

    def missing(self) -> list[Missing]:
        params = self.sides[0].task.params
        return [Missing(params, phase, workload=self.name) for phase in self.info.phases]


C = TypeVar("C", bound=Case)


class CaseRun(ABC, Generic[C]):
    """The base class of loops that measure cases in pairs, saving the result as it grows."""

    save_seconds = 0.0  # the least time between two saves

    def __init__(
        self, cases: Sequence[C], engine: Engine, recorder: Recorder, seed: int, progress: Progress
    ) -> None:
        self._cases = cases
        self._engine = engine
        self._recorder = recorder
        self._seed = seed
        self._progress = progress
        self._saved_at = time.monotonic()
        self._has_ended = False  # by its rule or its budget, and not by an interruption

    @abstractmethod
    def due(self) -> Sequence[C]:
        """Return the cases that get a pair next. An empty sequence ends the run."""

    @abstractmethod
    def take(self, case: C) -> None: ...

    @abstractmethod
    def record(self) -> None:
        """Bring the result up to date."""

    def save(self) -> None:
        self.record()
        self._recorder.save()
        self._saved_at = time.monotonic()

    def is_save_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self.save_seconds

    def _take_and_save(self, case: C) -> None:
        self.take(case)
        if self.is_save_due():
            self.save()

    def run(self) -> None:
        """Measure pairs until no case is due or the budget ends."""
        self.save()
        self._progress.warn_of_noise()
        try:
            with contextlib.suppress(OutOfTime):
                take_pairs(self.due, self._take_and_save)
            self._has_ended = True
        finally:
            self.record()
