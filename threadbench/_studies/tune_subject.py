"""A real target as the tuner sees it: points become tasks, and blocks become outcomes."""

from __future__ import annotations

import math
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from threadbench._measure.engine import Engine
from threadbench._measure.forecast import Params
from threadbench._measure.messages import Block, CutOff, Task, Trouble, Turn
from threadbench._measure.turns import Pace, Side, measure_pair
from threadbench._measure.watch import over_limit
from threadbench._report.progress import Progress
from threadbench._search.space import Point
from threadbench._search.tuner import Outcome
from threadbench._settings.knobs import spell_all
from threadbench._settings.settings import Settings, copies
from threadbench._studies import survey
from threadbench._studies.objective import Check, Objective

_TURN_SECONDS = 0.25
_TAIL_TURN_SECONDS = 1.0
_CLEAR_LOSER = 0.85  # of the cut-off: a function that is this slow gets no second turn
_STARTING_SECONDS = 0.3  # how much a short command's time may vary for no reason


@dataclass
class Measured:
    engine: Engine
    job: str
    phase: str
    params: Params  # those of stock
    objective: Objective
    check: Check | None
    most_bytes: float
    seed: int
    progress: Progress
    stock_blocks: list[Block] = field(default_factory=list)
    sides: list[Side] = field(default_factory=list)  # of the confirmation
    trouble: Trouble | None = None  # of the last run that failed

    def time_left(self) -> float:
        return self.engine.time_left()

    def task(self, point: Point) -> Task:
        own = {name: value for name, value in point.items() if name in self.params}
        knobs = {name: value for name, value in point.items() if name not in own}
        return Task(self.params | own, self.job, Settings(**knobs))

    def _stock_seconds(self) -> float:
        return self.stock_blocks[-1].call_seconds if self.stock_blocks else 0.0

    def _outcome(self, block: Block, point: Point, cost: float) -> Outcome:
        if point and block.peak_bytes > self.most_bytes:
            raise over_limit(block.peak_bytes)
        if self.check:
            self.check(block.output)
        value = self.objective.cost(self.objective.figure(block, self.phase))
        return Outcome("ok", value, block.call_seconds, cost, peak_bytes=block.peak_bytes or None)

    def run(
        self, point: Point, stage: str, cut_off: float | None = None, fresh: int | None = None
    ) -> Outcome:
        self.progress.doing(f"{stage}: {spell_all(point) or 'stock'}")
        task, started, timed = self.task(point), time.monotonic(), self.objective.name == "time"
        slot: Hashable = survey.SEARCH_TRIALS if point else survey.SEARCH_STOCK
        slot = slot if fresh is None else ("knobs", fresh)
        if cut_off is not None and not timed:  # then a slower run may be the better one
            cut_off = 4 * self._stock_seconds() * copies(task.settings)
        if cut_off is not None and self.engine.target.argv:
            cut_off += _STARTING_SECONDS
        tail = self.objective.name == "tail"
        turn = Turn(
            _TAIL_TURN_SECONDS if tail else _TURN_SECONDS,
            each_call=tail,
            cut_off=cut_off,
            most_bytes=self.most_bytes if point else math.inf,
        )
        try:
            block = self.engine.block(slot, task, turn, self._stock_seconds())
            loser = cut_off is not None and block.call_seconds > _CLEAR_LOSER * cut_off
            if not (self.engine.target.argv or loser or block.call_seconds > 1):
                block += self.engine.block(slot, task, turn, self._stock_seconds())
            self.engine.release(slot, task)
            if not point:
                self.stock_blocks.append(block)
            return self._outcome(
                block, point, time.monotonic() - started + self.engine.start_seconds
            )
        except CutOff as trouble:
            assert cut_off is not None
            return Outcome(
                "pruned",
                cut_off if timed else None,
                cut_off,
                time.monotonic() - started,
                trouble.reason,
            )
        except Trouble as trouble:
            self.trouble = trouble
            return Outcome("failed", None, 0.0, time.monotonic() - started, trouble.reason)

    def confirm(self, point: Point, pair: int) -> tuple[Outcome, Outcome]:
        self.progress.doing(f"confirming {spell_all(point)}, pair {pair + 1}")
        if not pair:
            self.sides = [
                Side(label, self.task(each), self._stock_seconds())
                for label, each in (("stock", {}), ("tuned", point))
            ]
        self.engine.retire()
        started = time.monotonic()
        tail = Pace(Turn(_TAIL_TURN_SECONDS / 2, each_call=True))
        pace = tail if self.objective.name == "tail" else None
        measure_pair(self.engine, self.sides, pair, self.seed, pace)
        cost, outcomes = (time.monotonic() - started) / 2, []
        for side, own in zip(self.sides, ({}, point), strict=True):
            try:
                if side.trouble:
                    raise side.trouble
                outcomes.append(self._outcome(side.blocks[-1], own, cost))
            except Trouble as trouble:
                side.trouble = trouble
                outcomes.append(Outcome("failed", None, 0.0, cost, trouble.reason))
        return outcomes[0], outcomes[1]
