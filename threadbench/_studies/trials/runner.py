"""What the trial runners share: points become tasks, and measurements become outcomes."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from threadbench._measure.engine import Engine
from threadbench._measure.forecast import Cost
from threadbench._measure.messages import CutOff, MeasureError, Measurement, Task, Turn
from threadbench._measure.turns import Side
from threadbench._measure.watchdog import over_limit
from threadbench._records.schema import ERROR, Metric, PrintedRun, Trial
from threadbench._report import text
from threadbench._search.point import STOCK, Point
from threadbench._search.policy import POLICY
from threadbench._search.space import Space, space_for
from threadbench._search.trials import CostModel, Outcome, OutcomePair
from threadbench._settings.knob import SearchContext
from threadbench._settings.settings import Settings, copies, stored
from threadbench._settings.values import Params, spell_all
from threadbench._stats.growth import excess_growth
from threadbench._studies import survey
from threadbench._studies.case import Case
from threadbench._studies.recorder import Recorder
from threadbench._studies.trials.accuracy import Tolerance
from threadbench._studies.trials.objective import Check, Objective
from threadbench._workloads.command import Command
from threadbench._workloads.jobs import PLAIN_PHASE, JobInfo
from threadbench._workloads.readout import Readout


class Confirmation(Case):
    """The case that measures stock against the winner of a search."""

    def row_id(self, phase: str, index: int) -> str:
        return f"r{index + 1}"


class Goal(NamedTuple):
    """The objective of a search, and the constraints that a winner must meet."""

    objective: Objective = Objective("time")
    check: Check | None = None
    most_bytes: float = math.inf
    tolerance: Tolerance = Tolerance.of(None)
    refuses_growth: bool = (
        True  # fail a trial whose memory keeps growing, which one call cannot show
    )


class TrialSetup(NamedTuple):
    """What a search is to run, and for what goal."""

    engine: Engine
    job: str
    info: JobInfo  # its last phase is the one that is timed
    params: Params  # stock's parameters
    goal: Goal
    seed: int
    say: Callable[[str], None]  # reports what is being run
    device: str = "cpu"
    own: Collection[str] = ()  # the parameters that are searched like knobs
    deadline: float = math.inf  # of this search, if that is before the budget ends
    warm_params: Params | None = None
    forecast: Cost = Cost(0.0, 0.0)  # of a call of stock


class Inspection(NamedTuple):
    """How far a run's answers are from stock's, and what is wrong with them, if anything is."""

    errors: dict[str, Metric]
    objection: str | None = None


class TrialRunner(ABC):
    """The base class that runs a search's points on a real target, implementing ``Trials``."""

    def __init__(self, setup: TrialSetup) -> None:
        self.setup = setup
        self.engine = setup.engine
        self.goal = setup.goal
        self.phase = setup.info.phases[-1]
        self.costs = CostModel()
        target = setup.engine.target
        self._readout = target.readout if isinstance(target, Command) else Readout()
        self.confirmation = Confirmation("", setup.engine.target.name, setup.info, [])
        self.stock: list[Measurement] = []
        self.printed: list[PrintedRun] = []
        self.error: MeasureError | None = None  # of the last run that failed

    @abstractmethod
    def _measure(self, task: Task, turn: Turn) -> tuple[Measurement, float]:
        """Run one trial, and return it with the seconds spent on starting or capturing graphs."""

    @abstractmethod
    def inspect(self, measurement: Measurement, point: Point) -> Inspection:
        """Return how a run's outputs differ from stock's.

        Raises MeasureError if the run did not do stock's work.
        """

    @abstractmethod
    def _before_confirming(self, task: Task) -> None:
        """Prepare for the confirmation. This is called once, with the winner's task."""

    @abstractmethod
    def _take_pair(self, stock: Side, tuned: Side, pair: int) -> None: ...

    @abstractmethod
    def seconds_before(self, points: Collection[Point]) -> float: ...

    def close(self) -> None:  # noqa: B027
        """Stop any processes that were kept running between trials."""

    def time_left(self) -> float:
        return min(self.engine.time_left(), self.setup.deadline - time.monotonic())

    @property
    def timed(self) -> str | None:
        """The name of what is timed, for reports, or None if that is simply a call."""
        return None if self.phase == PLAIN_PHASE else self.phase

    def task(self, point: Point) -> Task:
        setup = self.setup
        own = {name: value for name, value in point.items() if name in setup.own}
        return Task(setup.params | own, setup.job, Settings(**point.without(own)), setup.device)

    def space(self, recorder: Recorder, info: JobInfo, thorough: bool) -> Space:
        """Return the space of knobs worth trying. Stock must have run first."""
        runner = self.engine.runner(survey.SEARCH_STOCK)
        situation = SearchContext(
            recorder.machine,
            recorder.pools,
            info.knobs,
            self.setup.params.get("batch"),
            runner.inter_op(),
            thorough,
            runner.idle_pools(),
            saves_memory=self.goal.most_bytes < math.inf,
        )
        return space_for(situation).without({*info.ignores, *info.unused, *self.setup.own})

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

    def confirmed_stock(self) -> list[Measurement]:
        return self.confirmation.sides[0].measurements if self.confirmation.sides else []

    def stock_runs(self) -> list[Measurement]:
        return self.stock + self.confirmed_stock()

    def stock_violation(self) -> str | None:
        """Describe the limit on a printed number that stock's last run broke, if any."""
        return self._readout.violation(self.stock[-1].metrics)

    def _stock_seconds(self) -> float:
        return self.stock[-1].call_seconds if self.stock else self.setup.forecast.seconds

    def _refuse_growth(self, resident: Sequence[int], stock: Sequence[int]) -> None:
        """Raise MeasureError if a run's memory kept growing beyond stock's.

        A setting that is fast for a minute may use up the machine's memory in an hour.
        """
        if self.goal.refuses_growth and (excess := excess_growth(resident, stock)):
            reason = f"its memory kept growing, by {text.size(excess)} more than stock's"
            raise MeasureError("failed", reason)

    def _outcome(self, measurement: Measurement, point: Point, cost: float) -> Outcome:
        goal = self.goal
        errors, objection = self.inspect(measurement, point)
        if point and measurement.peak_bytes > goal.most_bytes:
            raise over_limit(measurement.peak_bytes)
        if point and not measurement.service:  # a server grows as it warms up
            self._refuse_growth(measurement.resident, self.stock_runs()[0].resident)
        if goal.check:
            goal.check(measurement.output)
        if not objection and self._readout != Readout():
            task = self.task(point)
            changed = stored(task.settings) | {k: v for k, v in point.items() if k in task.params}
            self.printed.append(PrintedRun(point=changed, metrics=measurement.metrics))
            objection = self._readout.violation(measurement.metrics) if point else None
        return Outcome(
            "failed" if objection else "ok",
            goal.objective.cost(goal.objective.figure(measurement, self.phase)),
            measurement.call_seconds,
            cost,
            objection,
            measurement.peak_bytes or None,
            errors[ERROR].value if ERROR in errors else None,
        )

    def run(self, point: Point, stage: str, cut_off: float | None = None) -> Outcome:
        self.setup.say(f"{stage}: {spell_all(point) or 'stock'}")
        task = self.task(point)
        is_timed = self.goal.objective.name == "time"
        if cut_off is not None and not is_timed:  # then a slower run may be the better one
            cut_off = (1 + POLICY.far_too_slow) * self._stock_seconds() * copies(task.settings)
        cut_off = cut_off and cut_off + POLICY.jitter_seconds
        turn = Turn(cut_off=cut_off, most_bytes=self.goal.most_bytes if point else math.inf)
        started = time.monotonic()
        try:
            measurement, waited = self._measure(task, turn)
            cost = max(time.monotonic() - started - waited, POLICY.jitter_seconds)
            if not point:
                self.stock.append(measurement)
                self.costs.call = self.costs.call or cost
            outcome = self._outcome(measurement, point, cost)
        except CutOff as error:
            least = cut_off if is_timed else None
            outcome = Outcome("pruned", least, cut_off or 0.0, cut_off or 0.0, error.reason)
        except MeasureError as error:
            self.error = error
            outcome = Outcome("failed", None, 0.0, time.monotonic() - started, error.reason)
        if outcome.status != "ok":
            self.close()  # what a run has printed would count against the next trial too
        return outcome

    def _of_side(self, side: Side, point: Point, cost: float) -> Outcome:
        try:
            if side.error:
                raise side.error
            if not side.measurements:  # the other side has failed
                return Outcome("failed", None, 0.0, cost)
            outcome = self._outcome(side.measurements[-1], point, cost)
            if outcome.reason:
                raise MeasureError("failed", outcome.reason)
            return outcome
        except MeasureError as error:
            side.error = error
            return Outcome("failed", None, 0.0, cost, error.reason)

    def confirm(self, point: Point, pair: int) -> OutcomePair:
        self.setup.say(f"confirming {spell_all(point)}, pair {pair + 1}")
        case = self.confirmation
        if not pair:
            tasks = {"stock": self.task(STOCK), "tuned": self.task(point)}
            case.sides = [Side(label, task, self._stock_seconds()) for label, task in tasks.items()]
            try:
                self._before_confirming(tasks["tuned"])
            except MeasureError as error:
                case.sides[1].error = error
        started = time.monotonic()
        self._take_pair(case.sides[0], case.sides[1], pair)
        cost = (time.monotonic() - started) / 2
        return self._of_side(case.sides[0], STOCK, cost), self._of_side(case.sides[1], point, cost)
