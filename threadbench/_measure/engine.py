"""Runs tasks in worker processes, one at a time, within the limits of time and memory."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, Self

from threadbench._machine import memory
from threadbench._measure.command import CommandRunner
from threadbench._measure.messages import Block, OutOfTime, Task, Trouble, Turn
from threadbench._measure.process import Worker
from threadbench._measure.watch import RESERVE_BYTES, Limits
from threadbench._settings.settings import Settings, values
from threadbench._workloads.target import Target

MAX_WORKERS = 24
LONGEST_CALL = 600.0  # a call is hung after this long, or 20 times its forecast if that is longer
LONGEST_IDLE = 20.0  # or after this long without using the CPU, or 10 times its forecast
_ROOM_TO_START_TOGETHER = 4 << 30
_STOCK = Settings()


def _startup(settings: Settings) -> Settings:
    return Settings(**values(settings, "start-up"))


def too_large(needed: float, room: float) -> Trouble:
    return Trouble("skipped", f"needs about {needed / 1e9:.1f} GB, and {room / 1e9:.1f} GB is free")


class Engine:
    """Keeps suspended workers for reuse: one for each slot and each choice of start-up knobs."""

    def __init__(self, target: Target, budget: float | None, timeout: float | None) -> None:
        self.target = target
        self.deadline = math.inf if budget is None else time.monotonic() + budget
        self.start_seconds = 0.0  # what a new worker costs before its first call
        self.starting_seconds = 0.0  # spent in ``start_together`` so far
        self._command = CommandRunner(target.argv) if target.argv else None
        self._timeout = timeout
        self._idle = min(LONGEST_IDLE, max(3.0, (budget or math.inf) / 5))
        self._workers: dict[
            tuple[Hashable, Settings], Worker
        ] = {}  # the one used longest ago comes first

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.retire()

    def time_left(self) -> float:
        return self.deadline - time.monotonic()

    def retire(self, slot: Hashable | None = None) -> None:
        """End the workers of one slot, or all."""
        for key in list(self._workers):
            if slot is None or key[0] == slot:
                self._workers.pop(key).close()

    def limits(self, expected: float = 0.0) -> Limits:
        if self._timeout is not None:
            return Limits(self.deadline, self._timeout)
        if self._command and not expected:  # a whole program may rightly run or wait for long
            return Limits(self.deadline)
        return Limits(
            self.deadline, max(LONGEST_CALL, 20 * expected), max(self._idle, 10 * expected)
        )

    def has_worker(self, slot: Hashable, settings: Settings) -> bool:
        worker = self._workers.get((slot, _startup(settings)))
        return worker is not None and worker.alive

    def _worker(self, slot: Hashable, settings: Settings, needed: float = 0.0) -> Worker:
        if self.time_left() <= 0:
            raise OutOfTime
        startup = _startup(settings)
        self._workers = {key: each for key, each in self._workers.items() if each.alive}
        worker = self._workers.pop((slot, startup), None)
        try:
            self._make_room(needed, worker.private_bytes() if worker else 0)
        finally:
            if worker:
                self._workers[slot, startup] = worker
        if worker is None:
            worker = self._workers[slot, startup] = Worker(self.target, startup)
            worker.start(self.limits())
        return worker

    def start_together(self, wanted: Iterable[tuple[Hashable, Settings]]) -> None:
        """Start the workers that are lacking all at once, while nothing is being measured."""
        keys = dict.fromkeys((slot, _startup(settings)) for slot, settings in wanted)
        lacking = [key for key in keys if not self.has_worker(*key)]
        if len(lacking) < 2 or self.target.argv or memory.available() < _ROOM_TO_START_TOGETHER:
            return
        started = time.monotonic()
        self._make_room(0, 0)
        self._workers |= {key: Worker(self.target, key[1], preload=True) for key in lacking}
        for key in lacking:
            self._workers[key].begin()
        for key in lacking:
            with contextlib.suppress(Trouble):  # the row that needs it will meet the same again
                self._workers[key].start(self.limits())
        self.starting_seconds += time.monotonic() - started

    def room(self) -> int:
        """The bytes that one task could have, with every other worker gone."""
        held = sum(each.private_bytes() for each in self._workers.values() if each.alive)
        return memory.available() + held - RESERVE_BYTES

    def _make_room(self, needed: float, own: int) -> None:
        if needed > self.room() + own:
            raise too_large(needed, self.room() + own)
        while self._workers:
            free = memory.available() - 2 * RESERVE_BYTES
            # Workers that only wait for reuse may hold no more than they leave to other programs.
            idle = sum(each.private_bytes() for each in list(self._workers.values())[:-2])
            if len(self._workers) < MAX_WORKERS and max(idle, needed * 1.2 - own) <= free:
                break
            self._workers.pop(next(iter(self._workers))).close()

    def ask(self, slot: Hashable, method: str, *arguments: Any) -> Any:
        """Put a question to a stock worker."""
        if self._command:
            return getattr(self._command, method)(*arguments)
        return self._worker(slot, _STOCK).ask(method, *arguments, limits=self.limits())

    def block(
        self, slot: Hashable, task: Task, turn: Turn, seconds: float = 0.0, needed: float = 0.0
    ) -> Block:
        """One turn of a task, whose call is forecast to take ``seconds`` and ``needed`` bytes."""
        limits = replace(self.limits(seconds), most_bytes=turn.most_bytes)
        if self._command:
            if self.time_left() <= 0:
                raise OutOfTime
            return self._command.measure(task, replace(limits, cut_off=turn.cut_off or math.inf))
        worker = self._worker(slot, task.settings, needed)
        if turn.cut_off is not None:  # the request also covers the set-up and the warm-up
            allowed = 4 * turn.cut_off + turn.seconds + 2 * self.start_seconds + 1
            limits = replace(limits, cut_off=allowed)
        block: Block = worker.ask("measure", task, turn, limits=limits)
        if task.device == "cpu" and len(worker.group.members()) > 1:
            return replace(block, peak_bytes=max(block.peak_bytes, worker.peak_bytes))
        return block

    def release(self, slot: Hashable, settings: Settings) -> None:
        """Have a worker give back its task's memory while it waits for another."""
        if self.has_worker(slot, settings):
            with contextlib.suppress(Trouble, OutOfTime):
                self._worker(slot, settings).ask("release", limits=self.limits())
