"""The Runner for functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from threadbench._machine.identity import Gpu
from threadbench._measure.messages import Launch, Measurement, Task, Turn
from threadbench._measure.runner import Runner
from threadbench._measure.watchdog import Deadlines, Limits
from threadbench._measure.worker.process import Worker
from threadbench._measure.worker.team import WorkerTeam
from threadbench._measure.worker.timer import FunctionTimer
from threadbench._runtimes.reading import PoolInfo
from threadbench._secrets import revealed
from threadbench._settings.knobs.model import capture_allowance
from threadbench._settings.settings import copies, values
from threadbench._settings.values import Params
from threadbench._workloads.jobs import JobInfo
from threadbench._workloads.signature import Signature
from threadbench._workloads.target import Target

T = TypeVar("T")


class FunctionRunner(Runner):
    """Runs a function by forwarding each request to the FunctionTimer of a worker or a team."""

    is_resident = True

    def __init__(self, target: Target, launch: Launch, deadlines: Deadlines) -> None:
        kind = WorkerTeam if values(launch.startup, "scaling") else Worker
        self._workers = kind(target, launch)
        self._target = target
        self._is_started = False
        self._compiles = launch.backend is not None
        self._deadlines = deadlines

    def _ask(self, method: Callable[..., T], *arguments: Any, limits: Limits | None = None) -> T:
        limits = limits or self._deadlines.limits()
        answer: T = self._workers.ask(method.__name__, *arguments, limits=limits)
        return answer

    @property
    def alive(self) -> bool:
        return self._workers.alive

    def begin(self) -> None:
        self._workers.begin()

    def select(self, target: Target) -> None:
        if not self._is_started:
            self._workers.start(self._deadlines.limits())
            self._is_started = True
        if target != self._target:
            self._target = target
            self._ask(FunctionTimer.select, target)

    def signature(self) -> Signature:
        return self._ask(FunctionTimer.signature)

    def jobs(self, params: Params) -> dict[str, JobInfo]:
        return self._ask(FunctionTimer.jobs, revealed(params))

    def measure(self, task: Task, turn: Turn, expected: float = 0.0) -> Measurement:
        limits = replace(self._deadlines.limits(expected), most_bytes=turn.most_bytes)
        if turn.cut_off is not None and not self._compiles:  # compiling may take any time
            # The request also covers the set-up and the warm-up.
            allowed = 4 * turn.cut_off + turn.seconds + 2 * self._deadlines.start_seconds + 1
            allowed += capture_allowance(values(task.settings))
            limits = replace(limits, cut_off=allowed * copies(task.settings))
        task = replace(task, params=revealed(task.params))
        turn = replace(turn, warm_params=turn.warm_params and revealed(turn.warm_params))
        return self._ask(FunctionTimer.measure, task, turn, limits=limits)

    def pools(self) -> list[PoolInfo]:
        return self._ask(FunctionTimer.pools)

    def idle_pools(self) -> set[str]:
        return self._ask(FunctionTimer.idle_pools)

    def inter_op(self) -> int | None:
        return self._ask(FunctionTimer.inter_op)

    def gpus(self) -> tuple[Gpu, ...]:
        return self._ask(FunctionTimer.gpus)

    def release(self) -> None:
        self._ask(FunctionTimer.release)

    def private_bytes(self) -> int:
        return self._workers.private_bytes()

    def close(self) -> None:
        self._workers.close()
