"""Running a sweep's cases, one pair of processes at a time, for as long as there is time."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from statistics import median

from threadbench._measure.engine import Engine
from threadbench._measure.messages import MeasureError, Turn
from threadbench._measure.turns import TURN_SECONDS, TurnSchedule, slot
from threadbench._records.schema import Row
from threadbench._report.progress import Progress
from threadbench._search import allocation
from threadbench._search.allocation import CaseProgress
from threadbench._search.policy import POLICY
from threadbench._settings.values import Params
from threadbench._studies.case import CaseRun
from threadbench._studies.recorder import Recorder
from threadbench._studies.sweep import searches
from threadbench._studies.sweep.cases import SweepCase


class SweepRun(CaseRun[SweepCase]):
    """Measures a sweep's cases, sharing the time among them.

    A case with fewer pairs than its share gets another, after a search if one is due. A case whose
    rows have been printed gets no more, so the printed figures are final.
    """

    def __init__(
        self,
        cases: Sequence[SweepCase],
        engine: Engine,
        recorder: Recorder,
        seed: int,
        progress: Progress,
    ) -> None:
        super().__init__(cases, engine, recorder, seed, progress)
        jobs = {case.job.name: case.job for case in cases}
        self._searches = {
            name: searches.JobSearches(job, engine, recorder, seed)
            for name, job in jobs.items()
            if job.is_searched
        }
        self._has_budget = engine.time_left() < math.inf
        self._search_left = POLICY.sweep_share * engine.time_left()
        if not self._has_budget:
            calls = sum(case.job.forecast.cost("stock", case.params).seconds for case in cases)
            self._search_left = max(
                len(jobs) * POLICY.sweep_seconds, POLICY.sweep_share_of_rows * calls
            )
        self._search_most = min(POLICY.sweep_seconds, self._search_left / len(jobs))
        self._searched: set[SweepCase] = set()
        self._shown: set[SweepCase] = set()
        self._overheads: dict[str, list[float]] = {}  # of each job's pairs, beyond their forecasts
        self._costs = dict.fromkeys(cases, 0.0)
        self._standings: dict[SweepCase, CaseProgress] = {}
        self._refresh_at = self._searching = 0.0
        self._room = engine.room()

    def _refresh(self, case: SweepCase, room: float) -> None:
        """Update the forecast seconds of a case's next pair, adding the overhead seen so far."""
        if case.pairs:
            case.learn()
        else:
            own = self._searches.get(case.job.name)
            case.choose_sides(own.sides(case.params, room) if own else [])
        forecast = case.expected_seconds(self._engine, self._room)
        overhead = median(self._overheads.get(case.job.name, [0.0])[-6:])
        self._costs[case] = forecast and max(forecast / 2, forecast + overhead)

    def _allowance(self, case: SweepCase) -> float:
        """Return the seconds that a case's search may take.

        Time is reserved for the first search of every other job.
        """
        others = (own for name, own in self._searches.items() if name != case.job.name)
        waiting = sum(not own.has_run for own in others)
        return min(self._search_most, self._search_left - waiting * self._search_most)

    def _search_due(self, case: SweepCase) -> Params | None:
        own = self._searches.get(case.job.name)
        return (
            own.due(case.params, self._allowance(case))
            if own and not case.pairs and case not in self._searched
            else None
        )

    def _search_seconds(self) -> float:
        """Return how long the searches still to come are expected to take."""
        expected: dict[tuple[str, int], float] = {}
        for case in self._cases:
            if (at := self._search_due(case)) is not None:
                # Roughly: points less than two doublings apart share a search.
                key = case.job.name, int(math.log2(at.get("batch", 1))) // 2
                seconds = self._searches[case.job.name].expected_seconds(at, self._allowance(case))
                expected.setdefault(key, seconds)
        return min(sum(expected.values()), max(0.0, self._search_left))

    def _rows(self) -> dict[SweepCase, list[Row]]:
        judged = {row.id: row for row in self._recorder.document.rows}
        return {
            case: [judged[each] for each in case.ids.values() if each in judged]
            for case in self._cases
        }

    def _schedule(self) -> tuple[dict[SweepCase, int], float]:
        """Return how many pairs each case should end up with, and the seconds needed until then."""
        engine = self._engine
        started = time.monotonic()
        if started >= self._refresh_at:
            self._room = engine.room()
            for case in self._cases:
                self._refresh(case, self._room)
            self._searching = self._search_seconds()
            self._refresh_at = started + (time.monotonic() - started) / POLICY.planning_share
        self._standings = {
            case: allocation.progress_of(self._costs[case], case.pairs, rows)
            for case, rows in self._rows().items()
        }
        sides = max((case.sides for case in self._cases), key=len)
        further_sides = min(3, len(sides) - 1)  # which start together with the first
        start = engine.deadlines.start_seconds * (1 + 0.3 * further_sides)
        first = sides[0].task
        lacking = (
            n for n in range(POLICY.most_pairs) if not engine.has_worker(slot(n, 0, first), first)
        )
        ready = next(lacking, POLICY.most_pairs)
        open_cases = [c for c in self._cases if c not in self._shown and c.running(self._room)]
        standings = [self._standings[case] for case in open_cases]
        if self._has_budget:
            shares = allocation.within(
                engine.time_left() - self._searching, standings, start, ready
            )
        else:
            shares = [allocation.without_budget(each, len(self._cases)) for each in standings]
        # One turn records why the rows of a case that cannot run have no figures.
        pairs = {case: max(1, case.pairs) for case in self._cases}
        pairs.update(zip(open_cases, shares, strict=True))
        left = sum((n - case.pairs) * self._costs[case] for case, n in pairs.items())
        return pairs, left + self._searching + start * max(0, max(shares, default=0) - ready)

    def show_plan(self) -> None:
        pairs, seconds = self._schedule()
        self.record()
        planned = {
            (repr(case.params), phase): number
            for case, number in pairs.items()
            for phase in case.job.phases
        }
        self._progress.plan(self._recorder.document, planned, seconds, self._room)

    def _search(self, case: SweepCase, left: float) -> bool:
        """Run a search before a case's first pair if one is due, and return whether one ran."""
        params = None if case.stock_error else self._search_due(case)
        self._searched.add(case)
        if params is None:
            return False
        started = time.monotonic()

        def say(stage: str) -> None:
            self._progress.doing(f"{case.title}, {stage}", left + started - time.monotonic())

        try:
            self._searches[case.job.name].search(params, self._allowance(case), say)
        except MeasureError as error:
            case.stock_error = error if params == case.params else None
        self._search_left -= time.monotonic() - started
        self._recorder.save()
        self._refresh_at = 0.0
        return True

    def _show_finished(self, wanting: Sequence[SweepCase]) -> None:
        """Print the rows of the cases that will get no more pairs.

        Under a budget, an unsure case stays open for any time that turns out to be left.
        """
        for case, rows in self._rows().items():
            is_finished = self._standings[case].is_sure or not (self._has_budget and wanting)
            if case.pairs and is_finished and case not in wanting and case not in self._shown:
                self._shown.add(case)
                self._progress.rows(rows)

    def _next(self, wanting: Sequence[SweepCase]) -> SweepCase:
        """Return the case that gets the next pair.

        A job's points are started in order, since each one's forecast comes from those before it.
        """
        if not self._has_budget:
            return wanting[0]
        best = min(wanting, key=lambda case: self._standings[case].rank(case.pairs))
        if best.pairs:
            return best
        return next(case for case in wanting if case.job is best.job and not case.pairs)

    def due(self) -> Sequence[SweepCase]:
        pairs, left = self._schedule()
        wanting = [case for case, share in pairs.items() if share > case.pairs]
        self._show_finished(wanting)
        if not wanting:
            return []
        case = self._next(wanting)
        if self._search(case, left):
            return self.due()
        self._progress.doing(f"{case.title}, pair {case.pairs + 1}", left)
        return [case]

    def take(self, case: SweepCase) -> None:
        self._refresh(case, self._engine.room())
        case.take_pair(
            self._engine,
            case.pairs,
            self._seed,
            TurnSchedule(Turn(TURN_SECONDS, case.warm_params())),
        )
        if not any(side.error and side.error.status == "failed" for side in case.sides):
            overhead = case.pair_seconds - case.expected_seconds(self._engine, self._room)
            self._overheads.setdefault(case.job.name, []).append(overhead)
        self._refresh(case, self._room)
        self._recorder.put(case.every_row())

    def record(self) -> None:
        self._recorder.expect(
            [each for case in self._cases if not case.pairs for each in case.missing()]
        )
        self._recorder.finish(self._has_ended)
