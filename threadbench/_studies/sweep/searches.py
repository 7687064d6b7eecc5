"""A sweep's short searches, and which of their winners serves each point."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace as with_fields

from msgspec.structs import replace

from threadbench._measure.engine import Engine
from threadbench._measure.forecast import Cost, distance
from threadbench._measure.messages import MeasureError
from threadbench._measure.turns import Side
from threadbench._records import winners
from threadbench._records.schema import Breakdown, Trial
from threadbench._report.text import plural
from threadbench._search.guesses import after_winners, guesses
from threadbench._search.point import STOCK, Point
from threadbench._search.policy import POLICY
from threadbench._search.space import Space, only_threads
from threadbench._search.trials import Outcome
from threadbench._settings.catalogue import KNOBS, THREAD_KNOBS
from threadbench._settings.settings import Settings, from_mapping, stored, values
from threadbench._settings.values import Params
from threadbench._studies.recorder import Recorder
from threadbench._studies.sweep.cases import JobPlan
from threadbench._studies.trials.command import CommandTrials
from threadbench._studies.trials.function import FunctionTrials
from threadbench._studies.trials.objective import Objective
from threadbench._studies.trials.runner import Goal, TrialRunner, TrialSetup


class JobSearches:
    """A sweep's searches for one job. Their trials are kept in the result, for resumed runs."""

    def __init__(self, job: JobPlan, engine: Engine, recorder: Recorder, seed: int) -> None:
        self._job = job
        self._engine = engine
        self._recorder = recorder
        self._seed = seed
        self._attempted = False

    @property
    def has_run(self) -> bool:
        return self._attempted or bool(self.trials())

    def trials(self) -> list[Trial]:
        return [
            trial for trial in self._recorder.document.trials if trial.phase == self._job.phases[-1]
        ]

    def _nearest(self, params: Params) -> list[Trial]:
        trials = self.trials()
        near = min(
            (trial.params for trial in trials), key=lambda p: distance(params, p), default=None
        )
        return [trial for trial in trials if trial.params == near]

    def due(self, params: Params, seconds: float) -> Params | None:
        """Return the parameters to search at before measuring ``params``, or None for no search.

        A search must be useful and fit in ``seconds``. Its winner serves from half to twice its
        batch, so a later search is made at the next size up.
        """
        near = self._nearest(params)
        if near and distance(params, near[0].params) < POLICY.sweep_doublings:
            return None
        if near and self._job.info.is_model and "batch" in params:
            params = params | {"batch": min(2 * params["batch"], self._job.largest_batch)}
        while self._job.forecast.cost("stock", params).seconds * POLICY.sweep_calls > seconds:
            if params.get("batch", 1) <= 1 or not self._job.info.is_model:
                return None if near else params
            params = params | {"batch": params["batch"] // 2}
        near = self._nearest(params)
        return (
            None if near and distance(params, near[0].params) < POLICY.sweep_doublings else params
        )

    def expected_seconds(self, params: Params, seconds: float) -> float:
        call = max(self._job.forecast.cost("stock", params).seconds, POLICY.turn_seconds)
        runs = POLICY.sweep_trials + POLICY.finalists * POLICY.rounds
        starts = POLICY.finalists * self._engine.deadlines.start_seconds
        return min(seconds, 2 * call * runs + starts)  # each run has a warm-up

    def _first_points(self, space: Space, incumbent: Sequence[Point]) -> list[Point]:
        """Return the points to try first, starting with the likeliest winner.

        The second point sets only thread counts, since the report always has a line for those.
        """
        machine = self._recorder.machine
        remembered = winners.of(machine, self._engine.target.name, self._job.phases[-1])
        likely = guesses(space, machine)
        # Start-up knobs that another job did without would cost workers and a second shell line.
        dropped = {name for each in self._recorder.document.breakdowns for name in each.dropped}
        idle = {name for name in dropped if KNOBS[name].kind == "start-up"}
        lean = [{k: v for k, v in each.items() if k not in idle} for each in likely[:1]]
        points = after_winners(space, [*incumbent, *remembered, *lean], likely)
        counts = (
            space.point({k: v for k, v in each.items() if k in THREAD_KNOBS}) for each in likely
        )
        return list(dict.fromkeys([*points[:1], *[*filter(None, counts)][:1], *points[1:]]))

    def _serves_larger(self, params: Params) -> bool:
        """Return whether the sweep has batches far above ``params``.

        The winner here may have to serve them, as the time for a later search is not assured.
        """
        return bool(
            0 < params.get("batch", 0) * 2**POLICY.sweep_doublings <= self._job.largest_batch
        )

    def _runner(self, params: Params, seconds: float, say: Callable[[str], None]) -> TrialRunner:
        job = self._job
        forecast = job.forecast.cost("stock", params)
        setup = TrialSetup(
            self._engine,
            job.name,
            with_fields(job.info, phases=job.phases),
            params,
            Goal(Objective.of(self._engine.target), refuses_growth=False),
            self._seed,
            say,
            deadline=time.monotonic() + seconds,
            warm_params=job.warm_params(params, forecast.seconds),
            forecast=forecast,
        )
        return FunctionTrials(setup) if self._engine.is_resident() else CommandTrials(setup)

    def search(self, params: Params, seconds: float, say: Callable[[str], None]) -> None:
        """Search at ``params`` for about ``seconds``, and record the trials and the winner.

        Raises MeasureError if stock itself does not run.
        """
        from threadbench._search.study import Search  # optuna takes long to import
        from threadbench._search.tuner import Tuner

        self._attempted = True
        runner = self._runner(params, seconds, say)
        stock = runner.run(STOCK, "stock")
        if runner.error:
            raise runner.error
        cost = Cost(runner.stock[0].call_seconds, runner.stock[0].peak_bytes)
        self._job.forecast.note("stock", params, cost, None)
        space = runner.space(self._recorder, self._job.info, thorough=False)
        incumbent = [space.point(trial.settings) for trial in self._nearest(params) if trial.winner]
        search = Search(space, self._first_points(space, incumbent), self._seed)
        trials = []

        def record(point: Point, outcome: Outcome, value: float | None) -> None:
            trials.append(runner.trial(point, outcome, value))
            search.tell(point, value, outcome.status)

        tuner = Tuner(runner, search, stock, confirms=False)
        tuner.explore(POLICY.sweep_trials, record, least=2)
        serves_larger = self._serves_larger(params)
        spared = [n for n, knob in space.knobs.items() if serves_larger and knob.grows_with_size]
        choice = tuner.choose(spared, weighed=incumbent)
        if choice.rounds:
            breakdown = Breakdown(
                params=params,
                phase=runner.phase,
                rounds=choice.rounds,
                additions=choice.additions,
                dropped=dict(choice.dropped),
            )
            self._recorder.put_breakdown(breakdown)
        best = stored(Settings(**choice.point))
        if best:
            winners.keep(self._recorder.machine, self._engine.target.name, runner.phase, best)
            if all(each.settings != best for each in trials):
                trials.append(Trial(params=params, phase=runner.phase, settings=best, status="ok"))
        self._recorder.put_trials([replace(each, winner=each.settings == best) for each in trials])

    def _winner(self, params: Params, room: float) -> Settings | None:
        """Return the nearest search's winning settings, or None if they are stock.

        A batch that is large, or would not fit in ``room`` bytes, is split into micro-batches.
        """
        near = self._nearest(params)
        point = next((values(from_mapping(t.settings)) for t in near if t.winner), {})
        batch = params.get("batch", 1)
        if "micro_batch" in self._job.info.knobs and "micro_batch" not in self._job.info.own_knobs:
            searched = near[0].params.get("batch", 1) if near else 1
            usual = max(POLICY.micro_batch, int(searched or 1)) if point else batch
            size = point.get("micro_batch") or max(usual, point.get("workers", 1))
            while (
                size > 1 and self._job.forecast.cost("tuned", params, size).peak_bytes > 0.9 * room
            ):
                size = min(size // 2, max(usual if point else POLICY.micro_batch, 1))
            point["micro_batch"] = size if size < batch else None
            if point.get("workers", 1) > min(size, batch):
                point["workers"] = min(size, batch) if min(size, batch) > 1 else None
        settings = Settings(**point)
        return None if settings == Settings() else settings

    def _threads_alone(self, params: Params) -> Settings | None:
        """Return the best settings of thread counts alone, if their trial beat stock."""
        trials = [t for t in self._nearest(params) if t.ratio and only_threads(t.settings)]
        best = max(trials, key=lambda trial: trial.ratio or 0, default=None)
        return (
            from_mapping(best.settings)
            if best and (best.ratio or 0) > POLICY.threads_gain
            else None
        )

    def sides(self, params: Params, room: float) -> list[Side]:
        """Return a side for the winner, and one for the best thread counts alone if they differ."""
        winner = self._winner(params, room)
        sides = [self._job.side("tuned", params, winner or Settings())]
        if winner is None and self.has_run:
            tried = len(self._nearest(params))
            reason = f"nothing beat stock in {plural(tried, 'trial')}"
            sides[0].error = MeasureError(
                "skipped", reason if tried else "there was nothing to search"
            )
        threads = self._threads_alone(params)
        is_short = self._job.forecast.cost("stock", params).seconds < POLICY.threads_row_seconds
        if threads and threads != winner and is_short:
            sides.append(self._job.side("threads", params, threads))
        return sides
