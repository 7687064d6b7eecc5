"""A sweep's short searches, and which of their winners serves each point."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from msgspec.structs import replace

from threadbench._measure.engine import Engine
from threadbench._measure.forecast import Cost, Forecast, Params, distance
from threadbench._measure.messages import Block, CutOff, OutOfTime, Task, Trouble, Turn
from threadbench._records.schema import Trial
from threadbench._report.text import plural
from threadbench._search import playoff
from threadbench._search.space import Point, guesses, only_threads, space_for
from threadbench._settings.settings import Settings, stored
from threadbench._studies import survey
from threadbench._studies.recorder import Recorder
from threadbench._workloads.jobs import Offer

SECONDS = 70.0  # for one search, without a budget
_FEWEST_CALLS = 6  # a search needs time for this many stock calls
_APART = 2.0  # doublings between two searched points
_TRIALS = 12
_TRIAL_SECONDS = 0.4
_PLAYOFF_SHARE = 0.25  # of a search's time
_WORTH_CONFIRMING = 1.03
_WORTH_A_THIRD_ROW = 1.1
_SMALLEST_MICRO_BATCH = 16  # to start from at batches that were not searched


def _seconds(block: Block, phase: str) -> float:
    return median(block.samples[phase])


@dataclass
class JobSearches:
    """The searches for one job. Their trials live in the result, so a resumed run has them too."""

    job: str
    phase: str  # the one that is made fast
    offer: Offer
    forecast: Forecast
    engine: Engine
    recorder: Recorder
    seed: int
    warm_params: Callable[[Params, float], Params | None]
    largest_batch: int
    attempted: bool = False

    @property
    def has_run(self) -> bool:
        return self.attempted or bool(self.trials())

    def trials(self) -> list[Trial]:
        return [trial for trial in self.recorder.document.trials if trial.phase == self.phase]

    def _nearest(self, params: Params) -> list[Trial]:
        trials = self.trials()
        near = min(
            (trial.params for trial in trials), key=lambda p: distance(params, p), default=None
        )
        return [trial for trial in trials if trial.params == near]

    def due(self, params: Params, seconds: float) -> Params | None:
        """Where to search before measuring ``params``, if that is worth doing and affordable.

        A search serves half to twice its batch, so it is made at the next size up if it can be.
        """
        near = self._nearest(params)
        if near and distance(params, near[0].params) < _APART:
            return None
        if self.offer.is_model and "batch" in params:
            params = params | {"batch": min(2 * params["batch"], self.largest_batch)}
        while self.forecast.cost("stock", params).seconds * _FEWEST_CALLS > seconds:
            if params.get("batch", 1) <= 1 or not self.offer.is_model:
                return None if near else params
            params = params | {"batch": params["batch"] // 2}
        near = self._nearest(params)
        return None if near and distance(params, near[0].params) < _APART else params

    def expected_seconds(self, params: Params, seconds: float) -> float:
        call = max(self.forecast.cost("stock", params).seconds, _TRIAL_SECONDS)
        turns = _TRIALS + 4 + playoff.FINALISTS * playoff.ROUNDS
        return min(seconds, turns * 1.8 * call + 4 * self.engine.start_seconds)

    def search(self, params: Params, seconds: float, say: Callable[[int], None]) -> None:
        """Raises Trouble if stock itself does not run."""
        from threadbench._search.study import Search

        self.attempted = True
        end, cost = time.monotonic() + seconds, self.forecast.cost("stock", params)
        warm = self.warm_params(params, cost.seconds)

        def task(point: Point) -> Task:
            return Task(params, self.job, Settings(**point))

        def run(point: Point, cut_off: float | None = None) -> Block:
            slot = survey.SEARCH_TRIALS if point else survey.SEARCH_STOCK
            turn = Turn(_TRIAL_SECONDS, warm, cut_off=cut_off)
            return self.engine.block(slot, task(point), turn, cost.seconds, cost.peak_bytes)

        stock = run({})
        references, referred = [_seconds(stock, self.phase)], time.monotonic()
        call = stock.call_seconds
        self.forecast.note("stock", params, Cost(call, stock.peak_bytes), None)
        machine, runtimes = self.recorder.machine, self.recorder.runtimes
        inter_op = self.engine.ask(survey.SEARCH_STOCK, "inter_op")
        space = space_for(machine, runtimes, self.offer.knobs, params.get("batch"), inter_op)
        space = space.without(self.offer.ignores + self.offer.unused)
        earlier = [space.point(trial.settings) for trial in self._nearest(params) if trial.winner]
        search = Search(
            space, [each for each in earlier if each] + guesses(space, machine), self.seed
        )
        trials: list[Trial] = []
        timed: list[tuple[Point, float]] = []
        last_trial = end - _PLAYOFF_SHARE * seconds - call
        while len(trials) < _TRIALS and (not trials or time.monotonic() < last_trial):
            if (point := search.ask()) is None:
                break
            say(len(trials) + 1)
            if time.monotonic() - referred > max(2.0, 5 * call):  # the machine may have drifted
                references.append(_seconds(run({}), self.phase))
                referred = time.monotonic()
            trial = Trial(
                params=params, phase=self.phase, settings=stored(Settings(**point)), status="ok"
            )
            try:
                block = run(point, cut_off=3 * call + 1)
            except CutOff as trouble:
                trial = replace(trial, status="pruned", reason=trouble.reason)
            except Trouble as trouble:
                trial = replace(trial, status="failed", reason=trouble.reason)
            else:
                took = _seconds(block, self.phase)
                ratio = math.sqrt(references[-1] * median(references)) / took
                trial = replace(trial, seconds=took, ratio=ratio, peak_bytes=block.peak_bytes)
                timed.append((point, took))
                self.engine.release(survey.SEARCH_TRIALS, task(point))
            search.tell(point, trial.ratio and 1 / trial.ratio, trial.status)
            trials.append(trial)
        self.engine.release(survey.SEARCH_STOCK, task({}))
        best = next(
            (point for point, ratio in search.leaders()[:1] if ratio > _WORTH_CONFIRMING), None
        )

        def seconds_of(point: Point) -> float:
            block = run(point)
            self.engine.release(survey.SEARCH_TRIALS, task(point))
            return _seconds(block, self.phase)

        if best is not None:
            with contextlib.suppress(Trouble, OutOfTime):  # then the leader stands
                rivals = playoff.finalists(best, timed)
                best = playoff.winner(rivals, seconds_of, lambda: time.monotonic() + call < end)
        self.recorder.document.trials += [replace(t, winner=t.settings == best) for t in trials]

    def winner(self, params: Params, room: float) -> Settings | None:
        """The nearest search's winner, in micro-batches if the batch is long or would not fit."""
        near = self._nearest(params)
        point = next((dict(trial.settings) for trial in near if trial.winner), {})
        batch = params.get("batch", 1)
        if "micro_batch" in self.offer.knobs and "micro_batch" not in self.offer.own_knobs:
            searched = near[0].params.get("batch", 1) if near else 1
            usual = max(_SMALLEST_MICRO_BATCH, int(searched or 1)) if point else batch
            size = point.get("micro_batch") or max(usual, point.get("workers", 1))
            while size > 1 and self.forecast.cost("tuned", params, size).peak_bytes > 0.9 * room:
                size = min(size // 2, max(usual if point else _SMALLEST_MICRO_BATCH, 1))
            point["micro_batch"] = size if size < batch else None
            if point.get("workers", 1) > min(size, batch):
                point["workers"] = min(size, batch) if min(size, batch) > 1 else None
        settings = Settings(**point)
        return None if settings == Settings() else settings

    def threads_alone(self, params: Params) -> Settings | None:
        """The best trial that changed only thread counts, if it looked better than stock."""
        found = [t for t in self._nearest(params) if t.ratio and only_threads(t.settings)]
        best = max(found, key=lambda trial: trial.ratio or 0, default=None)
        return (
            Settings(**best.settings) if best and (best.ratio or 0) > _WORTH_A_THIRD_ROW else None
        )

    def why_no_winner(self, params: Params) -> str:
        tried = len(self._nearest(params))
        return (
            f"nothing beat stock in {plural(tried, 'trial')}"
            if tried
            else "there was nothing to search"
        )
