"""Runs tasks on their runners, one at a time, within the limits of time and memory."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple, Self

from threadbench._isolation.view import Views
from threadbench._machine import memory
from threadbench._machine.budget import cpu_budget
from threadbench._measure import open_files
from threadbench._measure.command.runner import CommandRunner
from threadbench._measure.messages import (
    Launch,
    MeasureError,
    Measurement,
    OutOfMemory,
    OutOfTime,
    Task,
    Turn,
)
from threadbench._measure.runner import Runner
from threadbench._measure.service.runner import ServiceRunner
from threadbench._measure.watchdog import POLL_SECONDS, Deadlines
from threadbench._measure.worker.runner import FunctionRunner
from threadbench._runtimes.catalogue import runtime_of
from threadbench._runtimes.runtime import Sizing
from threadbench._settings.settings import Settings, copies, values
from threadbench._workloads.command import Command
from threadbench._workloads.service import Service
from threadbench._workloads.target import Target

MAX_WORKERS = 24
_ROOM_TO_START_TOGETHER = 4 << 30
_ROOM_FOR_A_WORKER = 200 << 20
STOCK_TASK = Task({}, "")


class _Key(NamedTuple):
    """Identifies a worker: tasks with the same key are served by the same process."""

    slot: Hashable
    family: Hashable
    launch: Launch


def _too_large(needed: float, room: float) -> MeasureError:
    return MeasureError(
        "skipped", f"needs about {needed / 1e9:.1f} GB, and {room / 1e9:.1f} GB is free"
    )


class Engine:
    """Runs tasks, and keeps their workers suspended between turns for reuse.

    There is one worker for each slot, target family and choice of start-up knobs. With ``views``,
    each run of a command sees a private copy of the files.
    """

    def __init__(
        self,
        target: Target,
        budget: float | None,
        timeout: float | None,
        backend: str | None = None,
        views: Views | None = None,
    ) -> None:
        self._views = views
        self.target = target
        self.backend = backend
        self.deadlines = Deadlines(budget, timeout)
        self.starting_seconds = 0.0  # spent in ``start_together`` so far
        self._commands: dict[Target, CommandRunner] = {}
        self._workers: dict[_Key, Runner] = {}  # the one used longest ago comes first
        self._on_gpus: set[_Key] = set()
        self._has_room_until = 0.0  # looking at the memory takes a tenth of a short turn

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.retire()

    def time_left(self) -> float:
        return self.deadlines.deadline - time.monotonic()

    def retire(self) -> None:
        """End all workers."""
        while self._workers:
            self._workers.popitem()[1].close()
        for runner in self._commands.values():
            runner.close()

    def target_of(self, task: Task) -> Target:
        return task.target or self.target

    def backend_of(self, task: Task) -> str | None:
        return task.backend or self.backend

    def _sent(self, task: Task) -> Task:
        """Return the task in the form that is sent to its worker.

        An instance's share of the CPUs does not size a backend's own pool, so ``intra_op`` is set.
        """
        settings = task.settings
        if self.backend_of(task) and settings.instances and not settings.intra_op:
            settings = replace(settings, intra_op=max(1, cpu_budget().count // settings.instances))
        return replace(task, target=None, settings=settings)

    def _key(self, slot: Hashable, task: Task) -> _Key:
        settings = self._sent(task).settings
        backend = self.backend_of(task)
        fixed = values(settings, "start-up", "scaling")
        if backend and runtime_of(backend).sizing is Sizing.START_UP:
            fixed["intra_op"] = settings.intra_op
        return _Key(slot, self.target_of(task).family, Launch(Settings(**fixed), backend))

    def has_worker(self, slot: Hashable, task: Task) -> bool:
        worker = self._workers.get(self._key(slot, task))
        return worker is not None and worker.alive

    def is_resident(self, task: Task = STOCK_TASK) -> bool:
        """Whether the task's process waits between calls, as a function's worker does."""
        return self.command_runner(task) is None

    def command_runner(self, task: Task = STOCK_TASK) -> CommandRunner | None:
        """Return the runner for a command or a service, or None for a function.

        One runner serves every slot, and keeps what it has learnt about the command.
        """
        target = self.target_of(task)
        if not isinstance(target, Command):
            return None
        if target not in self._commands:
            self._commands[target] = (
                ServiceRunner(target, self.deadlines, self._views)
                if isinstance(target, Service)
                else CommandRunner(target, self.deadlines, self._views)
            )
        return self._commands[target]

    def runner(self, slot: Hashable, task: Task = STOCK_TASK, needed: float = 0.0) -> Runner:
        """Return the runner for a task, starting one if need be, with room for ``needed`` bytes."""
        if for_command := self.command_runner(task):
            return for_command
        if self.time_left() <= 0:
            raise OutOfTime
        key = self._key(slot, task)
        self._workers = {key: each for key, each in self._workers.items() if each.alive}
        runner = self._workers.pop(key, None)
        is_next_turn = runner and not needed and time.monotonic() < self._has_room_until
        try:
            if not is_next_turn:
                self._make_room(needed, runner.private_bytes() if runner else 0)
        finally:
            if runner:
                self._workers[key] = runner
        if runner is None:
            while self._workers and not open_files.make_room(copies(task.settings)):
                self._workers.pop(next(iter(self._workers))).close()
            open_files.require(copies(task.settings))
            runner = FunctionRunner(self.target_of(task), key.launch, self.deadlines)
            self._workers[key] = runner
        runner.select(self.target_of(task))
        return runner

    def lacking(self, wanted: Iterable[tuple[Hashable, Task]]) -> dict[_Key, Target]:
        """Return the workers that would have to be started for these slots and tasks."""
        return {
            self._key(slot, task): self.target_of(task)
            for slot, task in wanted
            if self.is_resident(task) and not self.has_worker(slot, task)
        }

    def start_together(self, wanted: Iterable[tuple[Hashable, Task]]) -> None:
        """Start the workers that are lacking all at once, while nothing is being measured."""
        lacking = self.lacking(wanted)
        if len(lacking) < 2 or memory.available() < _ROOM_TO_START_TOGETHER:
            return
        if not open_files.make_room(sum(copies(key.launch.startup) for key in lacking)):
            return
        started = time.monotonic()
        self._make_room(0, 0)
        for key, target in lacking.items():
            launch = replace(key.launch, preload=True)
            self._workers[key] = FunctionRunner(target, launch, self.deadlines)
            self._workers[key].begin()
        for key, target in lacking.items():
            with contextlib.suppress(MeasureError):  # the error recurs for the row that needs it
                self._workers[key].select(target)
        self.starting_seconds += time.monotonic() - started

    def room(self) -> int:
        """Return the bytes that one task could use if every other worker were ended."""
        held = sum(each.private_bytes() for each in self._workers.values() if each.alive)
        return memory.available() + held - self.deadlines.headroom

    def _make_room(self, needed: float, own: int) -> None:
        self._has_room_until = time.monotonic() + POLL_SECONDS
        if needed and needed > self.room() + own:
            raise _too_large(needed, self.room() + own)
        while self._workers:
            free = memory.available() - self.deadlines.headroom - _ROOM_FOR_A_WORKER
            # Workers that only wait for reuse may hold no more than they leave to other programs.
            idle = sum(each.private_bytes() for each in list(self._workers.values())[:-2])
            if len(self._workers) < MAX_WORKERS and max(idle, needed * 1.2 - own) <= free:
                break
            self._workers.pop(next(iter(self._workers))).close()

    def measure(
        self, slot: Hashable, task: Task, turn: Turn, seconds: float = 0.0, needed: float = 0.0
    ) -> Measurement:
        """Measure one turn of a task.

        ``seconds`` and ``needed`` forecast a call's time and bytes.
        """
        if self.time_left() <= 0:
            raise OutOfTime
        if task.device == "cpu":
            return self.runner(slot, task, needed).measure(self._sent(task), turn, seconds)
        own = self._key(slot, task)
        self._on_gpus.add(own)
        try:
            return self.runner(slot, task).measure(self._sent(task), turn, seconds)
        except OutOfMemory:
            # A suspended worker still holds its context, which takes some hundreds of megabytes.
            others = self._on_gpus.intersection(self._workers) - {own}
            if not others:
                raise
        for key in others:
            self._workers.pop(key).close()
        return self.runner(slot, task).measure(self._sent(task), turn, seconds)

    def release(self, slot: Hashable, task: Task) -> None:
        """Have a worker give back its task's memory while it waits for another."""
        if self.has_worker(slot, task):
            with contextlib.suppress(MeasureError, OutOfTime):
                self._workers[self._key(slot, task)].release()
