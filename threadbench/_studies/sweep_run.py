"""Running a sweep's points, one pair of processes at a time, for as long as there is time."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence

from threadbench._measure import allot
from threadbench._measure.engine import Engine
from threadbench._measure.messages import Trouble, Turn
from threadbench._measure.rows import rows_of
from threadbench._measure.turns import TURN_SECONDS, Pace, Side, measure_pair, slot
from threadbench._records.schema import Missing
from threadbench._report.progress import Progress
from threadbench._settings.knobs import spell_all
from threadbench._studies import sweep_search
from threadbench._studies.recorder import Recorder
from threadbench._studies.sweep_points import SweepPoint

_SEARCH_SHARE = 0.3  # of a budget, for all searches together
_PLANNING_SHARE = 0.02  # of the time may go into making the forecasts anew


class SweepRun:
    def __init__(
        self, points: Sequence[SweepPoint], engine: Engine, recorder: Recorder, seed: int
    ) -> None:
        self._points, self._engine, self._recorder, self._seed = points, engine, recorder, seed
        self._ids = recorder.new_ids()
        self._budgeted = engine.deadline < math.inf
        self._jobs = jobs = {point.job.name: point.job for point in points}
        self._search_left = _SEARCH_SHARE * engine.time_left()
        self._search_most = min(sweep_search.SECONDS, self._search_left / (len(jobs) + 0.5))
        self._refresh_at = self._searching = 0.0
        self._overheads: dict[str, list[float]] = {}
        self._costs = [0.0] * len(points)
        self.room = engine.room()

    def _cost(self, point: SweepPoint) -> float:
        """A pair's forecast, with the overhead that pairs have had so far."""
        forecast = point.pair_seconds(self._engine, self.room)
        overhead = self._overheads.get(point.job.name, [0.0])[-6:]
        return forecast and max(forecast / 2, forecast + statistics.median(overhead))

    def _search_seconds(self) -> float:
        """How long the searches still to come are expected to take."""
        total, expected = 0.0, set()
        for point in self._points:
            searches = point.job.searches
            at = searches.due(point.params, self._allowance(point)) if searches else None
            if searches and at is not None and not point.searched:
                # Roughly: points less than two doublings apart share a search.
                key = point.job.name, int(math.log2(at.get("batch", 1))) // 2
                if key not in expected:
                    expected.add(key)
                    total += searches.expected_seconds(at, self._allowance(point))
        return min(total, max(0.0, self._search_left))

    def _allowance(self, point: SweepPoint) -> float:
        """The time that a search may take. Each job's first is kept its share."""
        others = (job.searches for job in self._jobs.values() if job is not point.job)
        waiting = sum(1 for searches in others if searches and not searches.has_run)
        return min(self._search_most, self._search_left - waiting * self._search_most)

    def schedule(self) -> tuple[list[int], float]:
        """How many pairs each point should end up with, and the seconds that remain until then."""
        engine, points, started = self._engine, self._points, time.monotonic()
        if started >= self._refresh_at:
            self.room = engine.room()
            for at, point in enumerate(points):
                point.refresh(self.room)
                self._costs[at] = self._cost(point)
            self._searching = self._search_seconds()
            self._refresh_at = started + (time.monotonic() - started) / _PLANNING_SHARE
        done = [point.pairs for point in points]
        sides = max(points, key=lambda point: len(point.sides)).sides
        start = engine.start_seconds * (1 + 0.3 * min(3, len(sides) - 1))  # they start together
        ready = next(
            (
                n
                for n in range(allot.MOST_PAIRS)
                if not engine.has_worker(slot(n, 0, sides[0].task), sides[0].task)
            ),
            allot.MOST_PAIRS,
        )
        if self._budgeted:
            pairs = allot.within(
                engine.time_left() - self._searching, self._costs, done, start, ready
            )
        else:
            pairs = [
                n if p.shown else allot.without_budget(c)
                for p, c, n in zip(points, self._costs, done, strict=True)
            ]
        for at, point in enumerate(points):
            if not point.running(self.room):
                pairs[at] = max(1, done[at])  # one turn records why its rows have no figures
        left = sum(max(0, n - d) * c for n, d, c in zip(pairs, done, self._costs, strict=True))
        return pairs, left + self._searching + start * max(0, max(pairs) - ready)

    def record_missing(self) -> None:
        document = self._recorder.document
        document.missing = [
            Missing(
                point.params,
                phase,
                point.sides[0].seconds or None,
                int(point.sides[0].peak_bytes) or None,
            )
            for point in self._points
            for phase in point.job.phases
            if not point.pairs
        ]
        document.complete = not document.missing

    def run(self, progress: Progress) -> None:
        while True:
            pairs, left = self.schedule()
            due = next((p for p, n in zip(self._points, pairs, strict=True) if n > p.pairs), None)
            for point in self._points:
                if point is not due and point.pairs and not point.shown:
                    point.shown = True
                    rows = self._recorder.document.rows
                    progress.rows([row for row in rows if row.id in point.ids.values()])
            if due is None:
                return
            where = f"{'/'.join(due.job.phases)} {spell_all(due.params)}".strip()
            if not due.begun and self._search(due, progress, where, left):
                self._refresh_at = 0.0
                continue
            progress.doing(f"{where}, pair {due.pairs + 1}", left)
            self._measure(due)

    def _search(self, point: SweepPoint, progress: Progress, where: str, left: float) -> bool:
        """Search before a point's first pair, if one is due."""
        searches, seconds = point.job.searches, self._allowance(point)
        if searches is None or point.searched or point.stock_trouble:
            return False
        point.searched = True
        if (params := searches.due(point.params, seconds)) is None:
            return False
        started = time.monotonic()
        try:
            searches.search(
                params,
                seconds,
                lambda trial: progress.doing(
                    f"{where}, trial {trial}", left + started - time.monotonic()
                ),
            )
        except Trouble as trouble:
            point.stock_trouble = trouble if params == point.params else None
        self._search_left -= time.monotonic() - started
        self._recorder.save()
        return True

    def _measure(self, point: SweepPoint) -> None:
        point.refresh(self._engine.room())
        point.begun = True
        started, spent = time.monotonic(), self._engine.starting_seconds
        pace = Pace(Turn(TURN_SECONDS, point.warm_params()))
        measure_pair(self._engine, point.sides, point.pairs, self._seed, pace)
        took = time.monotonic() - started - (self._engine.starting_seconds - spent)
        point.pairs += 1
        point.refresh(self.room)
        if not any(side.trouble and side.trouble.status == "failed" for side in point.sides):
            overhead = took - point.pair_seconds(self._engine, self.room)
            self._overheads.setdefault(point.job.name, []).append(overhead)
        self._costs[self._points.index(point)] = self._cost(point)
        for phase in point.job.phases:

            def row_id(side: Side, phase: str = phase) -> str:
                if (phase, side.label) not in point.ids:
                    point.ids[phase, side.label] = next(self._ids)
                return point.ids[phase, side.label]

            name, offer = self._engine.target.name, point.job.offer
            self._recorder.put(rows_of(point.sides, phase, name, offer, row_id))
        self.record_missing()
        self._recorder.save()
