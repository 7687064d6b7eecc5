"""What ``tune`` measures: its objective, within its limits, and the pairs that confirm it."""

from __future__ import annotations

import math
import time
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from threadbench._machine.identity import Machine
from threadbench._measure.engine import Engine
from threadbench._measure.forecast import Params
from threadbench._measure.messages import MeasureError, Measurement, Task, Turn
from threadbench._measure.turns import Pace, Side
from threadbench._measure.watch import over_limit
from threadbench._records.schema import ERROR, Metric
from threadbench._report import text
from threadbench._report.progress import Progress
from threadbench._search.guesses import guesses
from threadbench._search.space import Point, Space
from threadbench._search.study import Search
from threadbench._search.tuner import Outcome, OutcomePair, Tuner
from threadbench._settings.catalogue import MODEL_KNOBS
from threadbench._settings.settings import copies, values
from threadbench._settings.values import spell_all
from threadbench._stats.growth import excess_growth
from threadbench._studies.case import Case
from threadbench._studies.subject import TargetSubject
from threadbench._studies.survey import SEARCH_TRIALS
from threadbench._studies.tune.accuracy import Tolerance
from threadbench._studies.tune.objective import Check, Objective
from threadbench._workloads.jobs import PLAIN_PHASE, JobInfo

_TURN_SECONDS = 0.25
_TAIL_TURN_SECONDS = 1.0
_CLEAR_LOSER = 0.85  # of the cut-off: a function that is this slow gets no second turn
_STARTING_SECONDS = 0.3  # how much a short command's time may vary for no reason


class Confirmation(Case):
    """Stock against the winner."""

    def row_id(self, phase: str, index: int) -> str:
        return f"r{index + 1}"


class Goal(NamedTuple):
    """What is made small, and what a winner has to keep to."""

    objective: Objective
    check: Check | None
    most_bytes: float
    tolerance: Tolerance


class Brief(NamedTuple):
    """What a tune is to run, and for what. ``params`` are those of stock."""

    engine: Engine
    job: str
    info: JobInfo
    params: Params
    goal: Goal
    seed: int
    progress: Progress
    device: str = "cpu"


class TuneSubject(TargetSubject):
    """A target, run for a tune's goal."""

    def __init__(self, brief: Brief) -> None:
        engine, job, info, params, goal, seed, progress, device = brief
        super().__init__(engine, job, info.phases[-1], params, params, device)
        self.goal = goal
        self.confirmation = Confirmation("", engine.target.name, info, [])
        self._seed = seed
        self._progress = progress

    def time_left(self) -> float:
        return self.engine.time_left()

    @property
    def timed(self) -> str | None:
        """What a figure is the time of, unless that is simply a call."""
        return None if self.phase == PLAIN_PHASE else self.phase

    def guesses(self, space: Space, machine: Machine) -> list[Point]:
        return guesses(space, machine)

    def tuner(self, search: Search, stock: list[Outcome], must_change: bool) -> Tuner:
        return Tuner(self, search, stock, must_change)

    def close(self) -> None:
        """End what it has kept running."""

    def confirmed_stock(self) -> list[Measurement]:
        return self.confirmation.sides[0].measurements if self.confirmation.sides else []

    def stock_runs(self) -> list[Measurement]:
        return self.stock + self.confirmed_stock()

    def errors(self, measurement: Measurement, point: Point) -> dict[str, Metric]:
        """Those of its models against stock's, as far as they have been checked."""
        return measurement.metrics

    def _stock_seconds(self) -> float:
        return self.stock[-1].call_seconds if self.stock else 0.0

    def _least_value(self, cut_off: float) -> float | None:
        return cut_off if self.goal.objective.name == "time" else None

    def _turn(self, point: Point, stage: str, cut_off: float | None) -> Turn:
        self._progress.doing(f"{stage}: {spell_all(point) or 'stock'}")
        objective = self.goal.objective.name
        if cut_off is not None and objective != "time":  # then a slower run may be the better one
            cut_off = 4 * self._stock_seconds() * copies(self.task(point).settings)
        if cut_off is not None and not self.engine.is_resident():
            cut_off += _STARTING_SECONDS
        return Turn(
            _TAIL_TURN_SECONDS if objective == "tail" else _TURN_SECONDS,
            each_call=objective == "tail",
            cut_off=cut_off,
            most_bytes=self.goal.most_bytes if point else math.inf,
        )

    def _measure(self, slot: Hashable, task: Task, turn: Turn) -> Measurement:
        first = self.engine.measure(slot, task, turn, self._stock_seconds())
        worth_repeating = min(1.0, _CLEAR_LOSER * (turn.cut_off or math.inf))
        if not self.engine.is_resident() or first.call_seconds > worth_repeating:
            return first
        return first + self.engine.measure(slot, task, turn, self._stock_seconds())

    def _objection(self, measurement: Measurement, point: Point) -> str | None:
        """What is wrong with its models' answers, if anything is."""
        has_precision = bool(self.task(point).settings.precision)
        return self.goal.tolerance.objection(measurement.metrics, has_precision)

    def _refuse_growth(self, resident: Sequence[int], stock: Sequence[int]) -> None:
        """A setting that is fast for a minute may use up the machine's memory in an hour."""
        if excess := excess_growth(resident, stock):
            reason = f"its memory kept growing, by {text.size(excess)} more than stock's"
            raise MeasureError("failed", reason)

    def _outcome(self, measurement: Measurement, point: Point, cost: float) -> Outcome:
        objective, check, most_bytes, _ = self.goal
        if point and measurement.peak_bytes > most_bytes:
            raise over_limit(measurement.peak_bytes)
        if point:
            self._refuse_growth(measurement.resident, self.stock_runs()[0].resident)
        if check:
            check(measurement.output)
        value = objective.cost(objective.figure(measurement, self.phase))
        errors = self.errors(measurement, point)
        objection = self._objection(measurement, point)
        return Outcome(
            "failed" if objection else "ok",
            value,
            measurement.call_seconds,
            cost,
            objection,
            measurement.peak_bytes or None,
            errors[ERROR].value if ERROR in errors else None,
        )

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

    def _before_confirming(self, task: Task) -> None:
        """Once, with the winner's task. A model's answers are checked under its model knobs."""
        if values(task.settings).keys() & MODEL_KNOBS and self.device == "cpu":
            self.engine.measure(SEARCH_TRIALS, task, Turn(checks=True), self._stock_seconds())

    def _confirming_turn(self) -> Turn:
        is_tail = self.goal.objective.name == "tail"
        return Turn(_TAIL_TURN_SECONDS / 2, each_call=True) if is_tail else Pace().turn

    def _take_pair(self, stock: Side, tuned: Side, pair: int) -> None:
        self.engine.retire()
        self.confirmation.take_pair(self.engine, pair, self._seed, Pace(self._confirming_turn()))

    def confirm(self, point: Point, pair: int) -> OutcomePair:
        self._progress.doing(f"confirming {spell_all(point)}, pair {pair + 1}")
        case = self.confirmation
        if not pair:
            tasks = {"stock": self.task({}), "tuned": self.task(point)}
            case.sides = [Side(label, task, self._stock_seconds()) for label, task in tasks.items()]
            try:
                self._before_confirming(tasks["tuned"])
            except MeasureError as error:
                case.sides[1].error = error
        started = time.monotonic()
        self._take_pair(case.sides[0], case.sides[1], pair)
        cost = (time.monotonic() - started) / 2
        return self._of_side(case.sides[0], {}, cost), self._of_side(case.sides[1], point, cost)
