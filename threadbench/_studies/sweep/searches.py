"""A sweep's short searches, and which of their winners serves each point."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Hashable, Sequence
from statistics import median

from msgspec.structs import replace

from threadbench._measure.engine import Engine
from threadbench._measure.forecast import Cost, Params, distance
from threadbench._measure.messages import MeasureError, Measurement, OutOfTime, Task, Turn
from threadbench._measure.turns import Side
from threadbench._records import winners
from threadbench._records.schema import Breakdown, Trial
from threadbench._report.text import plural
from threadbench._search.guesses import after_winners, guesses
from threadbench._search.space import Point, Space, only_threads
from threadbench._search.tuner import BRIEF, Outcome, Tuner
from threadbench._search.weighing import Weighing
from threadbench._settings.catalogue import KNOBS
from threadbench._settings.settings import Settings
from threadbench._studies.recorder import Recorder
from threadbench._studies.subject import TargetSubject
from threadbench._studies.sweep.cases import JobPlan

SECONDS = 45.0  # for one search, without a budget
_TRIALS_SHARE = 0.45  # of that; the rest is for weighing the winner's knobs
_WEIGHING_TURNS = 15
_FEWEST_CALLS = 30  # a search needs time for this many stock calls
_APART = 2.0  # doublings between two searched points
_TRIALS = 12
_TRIAL_SECONDS = 0.3
_WORTH_CONFIRMING = 1.03
_WORTH_A_THIRD_ROW = 1.1
_THREADS_ROW_SECONDS = 8.0  # a longer call goes without the row for thread counts alone
_SMALLEST_MICRO_BATCH = 16  # to start from at batches that were not searched


class _BriefSubject(TargetSubject):
    """A job's time in its last phase, from one short turn, until the search's own time is up."""

    def __init__(
        self,
        engine: Engine,
        job: JobPlan,
        params: Params,
        seconds: float,
        say: Callable[[str], None],
    ) -> None:
        super().__init__(engine, job.name, job.phases[-1], params)
        self._end = time.monotonic() + seconds
        self._forecast = job.forecast.cost("stock", params)
        self._warm_params = job.warm_params(params, self._forecast.seconds)
        self._say = say

    def time_left(self) -> float:
        return self._end - time.monotonic()

    def extend(self, seconds: float) -> None:
        self._end += seconds

    def _turn(self, point: Point, stage: str, cut_off: float | None) -> Turn:
        """What is slower than the leader may still be the best of the thread counts alone."""
        self._say(stage)
        cut_off = 3 * self.stock[0].call_seconds + 1 if point else None
        return Turn(_TRIAL_SECONDS, self._warm_params, cut_off=cut_off)

    def _measure(self, slot: Hashable, task: Task, turn: Turn) -> Measurement:
        return self.engine.measure(
            slot, task, turn, self._forecast.seconds, self._forecast.peak_bytes
        )

    def _outcome(self, measurement: Measurement, point: Point, cost: float) -> Outcome:
        seconds = median(measurement.samples[self.phase])
        cost = max(measurement.call_seconds, _TRIAL_SECONDS)  # the next finds its worker running
        return Outcome("ok", seconds, seconds, cost, peak_bytes=measurement.peak_bytes)


class JobSearches:
    """The searches for one job. Their trials live in the result, so a resumed run has them too."""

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
        """Where to search before measuring ``params``, if that is worth doing and affordable.

        A search serves half to twice its batch, so a later one is made at the next size up.
        """
        near = self._nearest(params)
        if near and distance(params, near[0].params) < _APART:
            return None
        if near and self._job.info.is_model and "batch" in params:
            params = params | {"batch": min(2 * params["batch"], self._job.largest_batch)}
        while self._job.forecast.cost("stock", params).seconds * _FEWEST_CALLS > seconds:
            if params.get("batch", 1) <= 1 or not self._job.info.is_model:
                return None if near else params
            params = params | {"batch": params["batch"] // 2}
        near = self._nearest(params)
        return None if near and distance(params, near[0].params) < _APART else params

    def expected_seconds(self, params: Params, seconds: float) -> float:
        call = max(self._job.forecast.cost("stock", params).seconds, _TRIAL_SECONDS)
        turns = _TRIALS + 4 + BRIEF.finalists * BRIEF.run_offs + _WEIGHING_TURNS
        return min(seconds, turns * 1.8 * call + 4 * self._engine.patience.start_seconds)

    def _first_points(self, space: Space, incumbent: Sequence[Point]) -> list[Point]:
        """The likeliest, then thread counts alone, which the report always has a line for."""
        machine = self._recorder.machine
        remembered = winners.of(machine, self._engine.target.name, self._job.phases[-1])
        likely = guesses(space, machine)
        # Start-up knobs that another job did without would cost workers and a second shell line.
        dropped = {name for each in self._recorder.document.breakdowns for name in each.dropped}
        idle = {name for name in dropped if KNOBS[name].kind == "start-up"}
        lean = [{k: v for k, v in each.items() if k not in idle} for each in likely[:1]]
        points = after_winners(space, [*incumbent, *remembered, *lean], likely)
        second = next((each for each in points[1:] if only_threads(each)), None)
        return points[:1] + sorted(points[1:], key=lambda each: each != second)

    def _serves_larger(self, params: Params, seconds: float) -> bool:
        """Whether the sweep has batches far above these, and no time for a search at them."""
        batch = int(params.get("batch", 0) * 2**_APART)
        if not 0 < batch <= self._job.largest_batch:
            return False
        call = self._job.forecast.cost("stock", params | {"batch": batch}).seconds
        return call * _FEWEST_CALLS > seconds

    def _weighed(self, subject: _BriefSubject, best: Point, seconds: float) -> Point:
        """The knobs of ``best`` that earn their place. What each of them adds is recorded."""
        weighing = Weighing(subject, best, self._serves_larger(subject.params, seconds))
        with contextlib.suppress(OutOfTime):
            weighing.run()
        if weighing.rounds:
            breakdown = Breakdown(
                params=subject.params,
                phase=subject.phase,
                rounds=weighing.rounds,
                additions=weighing.additions(),
                dropped={name: best[name] for name in best if name not in weighing.point},
            )
            self._recorder.put_breakdown(breakdown)
        return weighing.point

    def search(self, params: Params, seconds: float, say: Callable[[str], None]) -> None:
        """Raises MeasureError if stock itself does not run."""
        from threadbench._search.study import Search

        self._attempted = True
        subject = _BriefSubject(self._engine, self._job, params, _TRIALS_SHARE * seconds, say)
        stock = subject.run({}, "stock")
        if subject.error:
            raise subject.error
        cost = Cost(subject.stock[0].call_seconds, subject.stock[0].peak_bytes)
        self._job.forecast.note("stock", params, cost, None)
        space = subject.space(self._recorder, self._job.info, thorough=False)
        incumbent = [space.point(trial.settings) for trial in self._nearest(params) if trial.winner]
        search = Search(space, self._first_points(space, incumbent), self._seed)
        trials = []

        def record(point: Point, outcome: Outcome, value: float | None) -> None:
            trials.append(subject.trial(point, outcome, value))
            search.tell(point, value, outcome.status)

        tuner = Tuner(subject, search, [stock], effort=BRIEF)
        tuner.explore(_TRIALS, record)
        best = next((p for p, ratio in search.leaders()[:1] if ratio > _WORTH_CONFIRMING), None)
        if best is not None:
            with contextlib.suppress(OutOfTime):  # then the leader stands
                best = tuner.pick()
        if best and best not in incumbent:
            subject.extend((1 - _TRIALS_SHARE) * seconds)
            best = self._weighed(subject, best, seconds)
        if best:
            winners.keep(self._recorder.machine, self._engine.target.name, subject.phase, best)
            if all(each.settings != best for each in trials):
                trials.append(Trial(params=params, phase=subject.phase, settings=best, status="ok"))
        self._recorder.put_trials([replace(each, winner=each.settings == best) for each in trials])

    def _winner(self, params: Params, room: float) -> Settings | None:
        """The nearest search's winner, in micro-batches if the batch is long or would not fit."""
        near = self._nearest(params)
        point = next((dict(trial.settings) for trial in near if trial.winner), {})
        batch = params.get("batch", 1)
        if "micro_batch" in self._job.info.knobs and "micro_batch" not in self._job.info.own_knobs:
            searched = near[0].params.get("batch", 1) if near else 1
            usual = max(_SMALLEST_MICRO_BATCH, int(searched or 1)) if point else batch
            size = point.get("micro_batch") or max(usual, point.get("workers", 1))
            while (
                size > 1 and self._job.forecast.cost("tuned", params, size).peak_bytes > 0.9 * room
            ):
                size = min(size // 2, max(usual if point else _SMALLEST_MICRO_BATCH, 1))
            point["micro_batch"] = size if size < batch else None
            if point.get("workers", 1) > min(size, batch):
                point["workers"] = min(size, batch) if min(size, batch) > 1 else None
        settings = Settings(**point)
        return None if settings == Settings() else settings

    def _threads_alone(self, params: Params) -> Settings | None:
        """The best trial that changed only thread counts, if it looked better than stock."""
        trials = [t for t in self._nearest(params) if t.ratio and only_threads(t.settings)]
        best = max(trials, key=lambda trial: trial.ratio or 0, default=None)
        return (
            Settings(**best.settings) if best and (best.ratio or 0) > _WORTH_A_THIRD_ROW else None
        )

    def sides(self, params: Params, room: float) -> list[Side]:
        """The winner, and the best of the thread counts alone if that is something else."""
        winner = self._winner(params, room)
        sides = [self._job.side("tuned", params, winner or Settings())]
        if winner is None and self.has_run:
            tried = len(self._nearest(params))
            reason = f"nothing beat stock in {plural(tried, 'trial')}"
            sides[0].error = MeasureError(
                "skipped", reason if tried else "there was nothing to search"
            )
        threads = self._threads_alone(params)
        is_short = self._job.forecast.cost("stock", params).seconds < _THREADS_ROW_SECONDS
        if threads and threads != winner and is_short:
            sides.append(self._job.side("threads", params, threads))
        return sides
