"""Runs tasks in worker processes, one at a time, within the limits of time and memory."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Self

from threadbench._machine import memory
from threadbench._machine.budget import cpu_budget
from threadbench._measure.command import CommandRunner
from threadbench._measure.messages import Block, Launch, OutOfTime, Task, Trouble, Turn
from threadbench._measure.process import Worker
from threadbench._measure.team import Team
from threadbench._measure.watch import RESERVE_BYTES, Limits
from threadbench._settings.settings import Settings, copies, values
from threadbench._workloads.backends import BACKENDS
from threadbench._workloads.target import Target

MAX_WORKERS = 24
LONGEST_CALL = 600.0  # a call is hung after this long, or 20 times its forecast if that is longer
LONGEST_IDLE = 20.0  # or after this long without using the CPU, or 10 times its forecast
_ROOM_TO_START_TOGETHER = 4 << 30
STOCK_TASK = Task({}, "")


class _Key(NamedTuple):
    """Tasks with the same key are served by the same process."""

    slot: Hashable
    family: Hashable
    launch: Launch


def _started(target: Target, launch: Launch) -> Worker | Team:
    return (Team if values(launch.startup, "scaling") else Worker)(target, launch)


def _too_large(needed: float, room: float) -> Trouble:
    return Trouble("skipped", f"needs about {needed / 1e9:.1f} GB, and {room / 1e9:.1f} GB is free")


class Engine:
    """Keeps suspended workers for reuse: one for each slot, family and choice of start-up knobs."""

    def __init__(
        self,
        target: Target,
        budget: float | None,
        timeout: float | None,
        backend: str | None = None,
    ) -> None:
        self.target, self.backend = target, backend
        self.deadline = math.inf if budget is None else time.monotonic() + budget
        self.start_seconds = 0.0  # what a new worker costs before its first call
        self.starting_seconds = 0.0  # spent in ``start_together`` so far
        self._commands: dict[Target, CommandRunner] = {}
        self._timeout = timeout
        self._idle = min(LONGEST_IDLE, max(3.0, (budget or math.inf) / 5))
        self._workers: dict[_Key, Worker | Team] = {}  # the one used longest ago comes first

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.retire()

    def time_left(self) -> float:
        return self.deadline - time.monotonic()

    def retire(self) -> None:
        """End all workers."""
        while self._workers:
            self._workers.popitem()[1].close()

    def target_of(self, task: Task) -> Target:
        return task.target or self.target

    def backend_of(self, task: Task) -> str | None:
        return task.backend or self.backend

    def _sent(self, task: Task) -> Task:
        """A task as its worker gets it. A share does not reach a backend's own pool by itself."""
        settings = task.settings
        if self.backend_of(task) and settings.instances and not settings.intra_op:
            settings = replace(settings, intra_op=max(1, cpu_budget().count // settings.instances))
        return replace(task, target=None, settings=settings)

    def _key(self, slot: Hashable, task: Task) -> _Key:
        settings, backend = self._sent(task).settings, self.backend_of(task)
        fixed = values(settings, "start-up", "scaling")
        if backend and BACKENDS[backend].fixed_pools:
            fixed["intra_op"] = settings.intra_op
        return _Key(slot, self.target_of(task).family, Launch(Settings(**fixed), backend))

    def _command(self, task: Task) -> CommandRunner | None:
        target = self.target_of(task)
        return self._commands.setdefault(target, CommandRunner(target)) if target.argv else None

    def limits(self, expected: float = 0.0, command: bool = False) -> Limits:
        if self._timeout is not None:
            return Limits(self.deadline, self._timeout)
        if command and not expected:  # a whole program may rightly run or wait for long
            return Limits(self.deadline)
        return Limits(
            self.deadline, max(LONGEST_CALL, 20 * expected), max(self._idle, 10 * expected)
        )

    def has_worker(self, slot: Hashable, task: Task) -> bool:
        worker = self._workers.get(self._key(slot, task))
        return worker is not None and worker.alive

    def _worker(self, slot: Hashable, task: Task, needed: float = 0.0) -> Worker | Team:
        if self.time_left() <= 0:
            raise OutOfTime
        key, target = self._key(slot, task), self.target_of(task)
        self._workers = {key: each for key, each in self._workers.items() if each.alive}
        worker = self._workers.pop(key, None)
        try:
            self._make_room(needed, worker.private_bytes() if worker else 0)
        finally:
            if worker:
                self._workers[key] = worker
        if worker is None:
            worker = self._workers[key] = _started(target, key.launch)
            worker.start(self.limits())
        if worker.target != target:
            worker.target = target
            worker.ask("select", target, limits=self.limits())
        return worker

    def start_together(self, wanted: Iterable[tuple[Hashable, Task]]) -> None:
        """Start the workers that are lacking all at once, while nothing is being measured."""
        lacking = {
            self._key(slot, task): self.target_of(task)
            for slot, task in wanted
            if not (self.has_worker(slot, task) or self.target_of(task).argv)
        }
        if len(lacking) < 2 or memory.available() < _ROOM_TO_START_TOGETHER:
            return
        started = time.monotonic()
        self._make_room(0, 0)
        for key, target in lacking.items():
            self._workers[key] = _started(target, replace(key.launch, preload=True))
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
        if needed and needed > self.room() + own:
            raise _too_large(needed, self.room() + own)
        while self._workers:
            free = memory.available() - 2 * RESERVE_BYTES
            # Workers that only wait for reuse may hold no more than they leave to other programs.
            idle = sum(each.private_bytes() for each in list(self._workers.values())[:-2])
            if len(self._workers) < MAX_WORKERS and max(idle, needed * 1.2 - own) <= free:
                break
            self._workers.pop(next(iter(self._workers))).close()

    def ask(self, slot: Hashable, method: str, *arguments: Any, about: Task = STOCK_TASK) -> Any:
        """Put a question to the worker that would run a task: by default, a stock one."""
        if command := self._command(about):
            return getattr(command, method)(*arguments)
        return self._worker(slot, about).ask(method, *arguments, limits=self.limits())

    def block(
        self, slot: Hashable, task: Task, turn: Turn, seconds: float = 0.0, needed: float = 0.0
    ) -> Block:
        """One turn of a task, whose call is forecast to take ``seconds`` and ``needed`` bytes."""
        command = self._command(task)
        limits = replace(self.limits(seconds, bool(command)), most_bytes=turn.most_bytes)
        if command:
            if self.time_left() <= 0:
                raise OutOfTime
            return command.measure(task, replace(limits, cut_off=turn.cut_off or math.inf))
        worker = self._worker(slot, task, needed)
        if turn.cut_off is not None:  # the request also covers the set-up and the warm-up
            allowed = 4 * turn.cut_off + turn.seconds + 2 * self.start_seconds + 1
            if not self.backend_of(task):  # compiling may take any time
                limits = replace(limits, cut_off=allowed * copies(task.settings))
        block: Block = worker.ask("measure", self._sent(task), turn, limits=limits)
        return block

    def release(self, slot: Hashable, task: Task) -> None:
        """Have a worker give back its task's memory while it waits for another."""
        if self.has_worker(slot, task):
            with contextlib.suppress(Trouble, OutOfTime):
                self._workers[self._key(slot, task)].ask("release", limits=self.limits())
