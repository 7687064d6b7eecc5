"""Measuring a suite's cases one after another, each with its number of repeats."""

from __future__ import annotations

import time
from collections.abc import Sequence

from threadbench._measure.engine import Engine
from threadbench._measure.messages import Turn
from threadbench._measure.turns import TurnSchedule, slot
from threadbench._report.progress import Progress
from threadbench._studies.case import Case, CaseRun
from threadbench._studies.recorder import Recorder
from threadbench._studies.survey import PoolSurvey

_PACE = TurnSchedule(Turn(0.05), turns=2)


class SuiteRun(CaseRun[Case]):
    """Measures a suite's cases in order. A case gets its rows only once it has all its pairs."""

    save_seconds = 2.0

    def __init__(
        self,
        cases: Sequence[Case],
        engine: Engine,
        recorder: Recorder,
        seed: int,
        progress: Progress,
        pools: PoolSurvey,
    ) -> None:
        super().__init__(cases, engine, recorder, seed, progress)
        self._pools = pools
        self._started = time.monotonic()
        self._done = self._recorded = 0
        self.record()

    def due(self) -> Sequence[Case]:
        return self._cases[self._done : self._done + 1]

    def is_save_due(self) -> bool:
        """Return whether to save now: at the usual interval, or when the first case is done.

        The early save gives the user a result to look at.
        """
        return self._recorded == 0 < self._done or super().is_save_due()

    def _prepare(self, case: Case) -> None:
        each = (time.monotonic() - self._started) / self._done if self._done > 3 else None
        self._progress.doing(case.title, each and each * (len(self._cases) - self._done))
        self._pools.run_once(case.sides)
        if first := next((side.task for side in case.sides if side.error is None), None):
            self._engine.start_together((slot(n, 0, first), first) for n in range(case.repeats))

    def take(self, case: Case) -> None:
        if not case.pairs:
            self._prepare(case)
        case.take_pair(self._engine, case.pairs, self._seed, _PACE)
        if case.pairs == case.repeats:
            self._done += 1
            if not any(following.name == case.name for following in self.due()):
                self._progress.say(
                    f"  {case.name} is done: {self._done} of {len(self._cases)} points"
                )

    def record(self) -> None:
        new = self._cases[self._recorded : self._done]
        self._recorder.put([row for case in new for row in case.every_row()])
        self._recorded = self._done
        self._recorder.expect(
            [each for case in self._cases[self._done :] for each in case.missing()]
        )
        self._recorder.finish()
