"""``run``: measure every benchmark of a suite."""

from __future__ import annotations

from pathlib import Path

from threadbench._measure.engine import Engine
from threadbench._measure.messages import MeasureError, OutOfTime
from threadbench._measure.turns import Side
from threadbench._records.schema import Missing
from threadbench._records.suite import Suite
from threadbench._report import text
from threadbench._report.progress import Progress
from threadbench._settings.settings import values
from threadbench._settings.values import spell_all
from threadbench._studies import survey
from threadbench._studies.benchmarks import (
    CheckedBenchmark,
    checked_benchmarks,
    describe_suite,
    jobs_of,
    lacks_optional_device,
    own_keys,
    with_types,
)
from threadbench._studies.case import Case, side_for
from threadbench._studies.study import Request, Study
from threadbench._studies.suite.run import SuiteRun
from threadbench._studies.survey import PoolSurvey


class SuiteStudy(Study):
    """The study behind ``run``: every benchmark at each of its points, a fixed number of times."""

    def __init__(self, suite: Suite, request: Request) -> None:
        self._benchmarks = checked_benchmarks(suite)
        self.slurm = suite.slurm
        self._described = describe_suite(suite, self._benchmarks) | {"seed": request.seed}
        super().__init__("run", Path(suite.name).stem, request)

    def nodes(self) -> int:
        return max(benchmark.axes.nodes for benchmark in self._benchmarks)

    def parts(self, most: int) -> int:
        self.recorder.begin(self._described)
        with Engine(self._benchmarks[0].target, None, self.request.timeout) as engine:
            return min(
                most, sum(len(with_types(engine, e).axes.points()) for e in self._benchmarks)
            )

    def run(self, progress: Progress, dry_run: bool) -> None:
        recorder = self.recorder
        recorder.begin(self._described)
        if recorder.document.complete:
            return
        engine = Engine(self._benchmarks[0].target, self.request.budget, self.request.timeout)
        pools = PoolSurvey(engine, recorder)
        with engine, progress:
            progress.doing("checking the benchmarks")
            try:
                due = self._due(engine, pools)
            except OutOfTime:
                self._note_late_start(
                    [Missing({}, "all", workload=b.name) for b in self._benchmarks]
                )
            else:
                run = SuiteRun(due, engine, recorder, self.request.seed, progress, pools)
                rows = sum(len(case.sides) * len(case.info.phases) for case in due)
                names = text.plural(len({case.name for case in due}), "benchmark")
                progress.say(f"Plan: {text.plural(rows, 'row')} in {names}.")
                if not dry_run:
                    run.run()
            if not dry_run:
                recorder.save()

    def _due(self, engine: Engine, pools: PoolSurvey) -> list[Case]:
        """Return the cases without rows yet. Every benchmark is checked before any is built."""
        benchmarks = [with_types(engine, benchmark) for benchmark in self._benchmarks]
        part = self.request.part
        cases = []
        for number, keys in own_keys([len(e.axes.points()) for e in benchmarks], part).items():
            benchmark = benchmarks[number - 1]
            if lacks_optional_device(engine, benchmark):
                self.recorder.warn(survey.NO_GPU)
                continue
            cases += [case for case in _cases(engine, benchmark, f"r{number}") if case.key in keys]
            pools.note(benchmark.stock)
        have = {row.id for row in self.recorder.document.rows} | (part.done if part else set())
        return [case for case in cases if case.row_id(case.info.phases[0], 0) not in have]


def _cases(engine: Engine, benchmark: CheckedBenchmark, key: str) -> list[Case]:
    points = benchmark.axes.points()
    grid = benchmark.axes.grid(with_stock=False)
    try:
        jobs = jobs_of(engine, benchmark)
    except MeasureError as error:
        task = benchmark.task(points[0], "", grid[0])
        return [Case.broken(key, benchmark.name, [Side("stock", task, error=error)])]
    return [
        Case(
            f"{key}.{number}",
            benchmark.name,
            info,
            [
                side_for(
                    spell_all(values(each)) or "stock", benchmark.task(params, job, each), info
                )
                for each in grid
            ],
            benchmark.repeats,
        )
        for number, params in enumerate(points, 1)
        for job, info in jobs.items()
    ]
