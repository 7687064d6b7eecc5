"""``run``: measure every benchmark of a suite."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from threadbench._measure.engine import Engine
from threadbench._measure.messages import OutOfTime, Trouble, Turn
from threadbench._measure.turns import Pace, Side, measure_pair, slot
from threadbench._records.schema import Missing
from threadbench._records.suite import Suite
from threadbench._report import text
from threadbench._report.progress import Progress
from threadbench._settings.knobs import spell_all
from threadbench._settings.settings import values
from threadbench._studies import cases
from threadbench._studies.cases import Case, Entry
from threadbench._studies.request import Request, Study

_PACE = Pace(Turn(0.05), turns=2)
_SAVE_SECONDS = 2.0


class SuiteRun(Study):
    def __init__(self, suite: Suite, request: Request) -> None:
        self._entries, self.slurm = cases.entries_of(suite), suite.slurm
        self._described = cases.described(suite, self._entries) | {"seed": request.seed}
        super().__init__("run", Path(suite.name).stem, request)

    def nodes(self) -> int:
        return max(entry.axes.nodes for entry in self._entries)

    def parts(self, most: int) -> int:
        self.recorder.begin(self._described)
        with Engine(self._entries[0].target, None, self.request.timeout) as engine:
            return min(most, sum(len(cases.typed(engine, e).axes.points()) for e in self._entries))

    def run(self, progress: Progress, dry_run: bool) -> None:
        recorder, request = self.recorder, self.request
        recorder.begin(self._described)
        if recorder.document.complete:
            return
        engine = Engine(self._entries[0].target, request.budget, request.timeout)
        with engine, progress:
            progress.doing("checking the benchmarks")
            try:
                introductions = cases.Introductions(engine, recorder)
                due = self._due(engine, introductions)
            except OutOfTime:
                if not recorder.resumed:
                    unmeasured = (Missing({}, "all", workload=e.name) for e in self._entries)
                    recorder.document.missing = list(unmeasured)
                recorder.warn("The budget ended before the first measurement.")
            else:
                self._note_missing(due)
                rows = sum(len(case.sides) * len(case.offer.phases) for case in due)
                names = text.plural(len({case.name for case in due}), "benchmark")
                progress.say(f"Plan: {text.plural(rows, 'row')} in {names}.")
                if not dry_run:
                    with contextlib.suppress(OutOfTime):
                        self._measure(engine, due, introductions, progress)
            if not dry_run:
                recorder.save()

    def _due(self, engine: Engine, introductions: cases.Introductions) -> list[Case]:
        """The cases that have no rows yet. Every benchmark is checked before any is built."""
        entries = [cases.typed(engine, entry) for entry in self._entries]
        part, found = self.request.part, []
        for number, keys in cases.own_keys([len(e.axes.points()) for e in entries], part).items():
            entry = entries[number - 1]
            found += [case for case in _cases(engine, entry, f"r{number}") if case.key in keys]
            introductions.note(entry.stock)
        have = {row.id for row in self.recorder.document.rows} | (part.done if part else set())
        return [case for case in found if case.row_id(case.offer.phases[0], 0) not in have]

    def _note_missing(self, due: list[Case]) -> None:
        document = self.recorder.document
        document.missing = [each for case in due for each in case.missing()]
        document.complete = not due

    def _measure(
        self,
        engine: Engine,
        due: list[Case],
        introductions: cases.Introductions,
        progress: Progress,
    ) -> None:
        self.recorder.save()
        started = saved = time.monotonic()
        rows, done = [], 0
        try:
            for case in due:
                pace = (time.monotonic() - started) / done if done > 3 else None
                progress.doing(case.title, pace and pace * (len(due) - done))
                introductions.meet(case)
                self._measure_case(engine, case)
                rows += [row for phase in case.offer.phases for row in case.rows(phase)]
                done += 1
                if done == len(due) or due[done].name != case.name:
                    progress.say(f"  {case.name} is done: {done} of {len(due)} points")
                if time.monotonic() - saved > _SAVE_SECONDS:
                    self.recorder.put(rows)
                    self._note_missing(due[done:])
                    self.recorder.save()
                    rows, saved = [], time.monotonic()
        finally:
            self.recorder.put(rows)
            self._note_missing(due[done:])

    def _measure_case(self, engine: Engine, case: Case) -> None:
        if first := next((side.task for side in case.sides if side.trouble is None), None):
            engine.start_together((slot(pair, 0, first), first) for pair in range(case.repeats))
        for pair in range(case.repeats):
            measure_pair(engine, case.sides, pair, self.request.seed, _PACE)
            case.learn()


def _cases(engine: Engine, entry: Entry, key: str) -> list[Case]:
    points, grid = entry.axes.points(), entry.axes.grid(with_stock=False)
    try:
        jobs = cases.jobs_of(engine, entry)
    except Trouble as trouble:
        task = entry.task(points[0], "", grid[0])
        return [cases.broken(key, entry.name, [Side("stock", task, trouble=trouble)])]
    return [
        Case(
            f"{key}.{number}",
            entry.name,
            offer,
            [
                cases.side(spell_all(values(each)) or "stock", entry.task(params, job, each), offer)
                for each in grid
            ],
            entry.repeats,
        )
        for number, params in enumerate(points, 1)
        for job, offer in jobs.items()
    ]
