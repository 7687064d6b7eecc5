"""Asking a worker what a target is: its parameters, its phases, its knobs and its runtimes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from threadbench._builtin import backends
from threadbench._errors import InputError, NeedsLoad
from threadbench._machine.identity import Gpu
from threadbench._measure.engine import STOCK_TASK, Engine
from threadbench._measure.messages import BadInput, IsListening, MeasureError, Task, Turn
from threadbench._measure.turns import Side
from threadbench._settings.settings import Settings
from threadbench._settings.values import Params
from threadbench._studies.recorder import Recorder
from threadbench._workloads.jobs import JobInfo
from threadbench._workloads.signature import Signature
from threadbench._workloads.target import Target

SEARCH_STOCK: Hashable = "search: stock"  # the slot of the worker that describes the target
SEARCH_TRIALS: Hashable = "search: trials"
NO_GPU = "No CUDA baseline: torch sees no GPU."
_SMALL_BATCH = 2  # batch norm cannot train on less
_ATTEMPTS = 4


def refuse_server(error: MeasureError | None) -> None:
    """Raise NeedsLoad if this is the error of a command that only waits for requests."""
    if isinstance(error, IsListening):
        raise NeedsLoad(f"the command cannot be timed: {error.reason}", error.port)


def signature(engine: Engine, about: Task = STOCK_TASK) -> Signature:
    started = time.monotonic()
    try:
        declared = engine.runner(SEARCH_STOCK, about).signature()
    except BadInput as error:
        raise InputError(error.reason) from None
    except MeasureError as error:
        raise InputError(f"cannot load {engine.target_of(about).name}: {error.reason}") from None
    engine.deadlines.start_seconds = time.monotonic() - started
    return declared


def _on_backend(engine: Engine, about: Task, infos: dict[str, JobInfo]) -> dict[str, JobInfo]:
    backend = engine.backend_of(about)
    adapted = {job: own for job, each in infos.items() if (own := backends.adapted(backend, each))}
    if not adapted:
        raise InputError(
            f"{engine.target_of(about).name} cannot run on {backend}: only a tb.Model can"
        )
    return adapted


def job_infos(
    engine: Engine, points: Sequence[Params], about: Task = STOCK_TASK
) -> tuple[Params, dict[str, JobInfo]]:
    """Return the smallest parameters at which the target's set-up works, and its jobs there."""
    first = points[0]
    small = [first | {"batch": _SMALL_BATCH}] if first.get("batch", 0) > _SMALL_BATCH else []
    error = None
    for params in (*small, *points[:_ATTEMPTS], *points[_ATTEMPTS:][-1:]):
        started = time.monotonic()
        try:
            infos = engine.runner(SEARCH_STOCK, about).jobs(params)
        except MeasureError as caught:
            if isinstance(caught, BadInput) and params is first:
                raise InputError(caught.reason) from None
            error = error if error and params is not first else caught
        else:
            engine.deadlines.start_seconds += time.monotonic() - started
            return params, _on_backend(engine, about, infos)
    assert error is not None
    raise error


def gpus(
    engine: Engine, asked: Sequence[str], jobs: Mapping[str, JobInfo], about: Task = STOCK_TASK
) -> tuple[Gpu, ...] | None:
    """Return the visible GPUs, or None if the target cannot use one.

    Raises InputError if a device in ``asked`` is missing, or the target cannot use it.
    """
    if not all(info.on_gpu for info in jobs.values()):
        if asked:
            remedy = "give it a parameter named device, or return a tb.Model"
            if not engine.is_resident(about):
                remedy = "a command chooses its own device, so leave out --device"
            raise InputError(f"{engine.target_of(about).name} cannot run on {asked[0]}: {remedy}")
        return None
    visible = engine.runner(SEARCH_STOCK, about).gpus()
    for name in asked:
        if int(name.partition(":")[2] or 0) >= len(visible):
            raise InputError(f"device {name} is not there: torch sees {len(visible) or 'no'} GPU")
    return visible


class PoolSurvey:
    """Records the pools of several targets, each before it is first timed."""

    def __init__(self, engine: Engine, recorder: Recorder) -> None:
        self._engine = engine
        self._recorder = recorder
        self._have_run: set[Target] = set()
        self._pools = {each.library: each for each in recorder.pools}

    def note(self, task: Task) -> None:
        """Record what the runner that surveyed a target has loaded."""
        gpus = self._recorder.machine.gpus
        with contextlib.suppress(MeasureError):
            runner = self._engine.runner(SEARCH_STOCK, task)
            self._pools = {each.library: each for each in runner.pools()} | self._pools
            if task.device != "cpu":
                gpus = runner.gpus()
        self._recorder.describe(list(self._pools.values()), gpus)

    def run_once(self, sides: Sequence[Side]) -> None:
        """Run each side's command once as stock, to find its pools and warm the caches.

        A command shows its pools only by running. Functions, and commands that have run, are
        skipped.
        """
        for side in sides:
            target = self._engine.target_of(side.task)
            if side.error or target in self._have_run or self._engine.is_resident(side.task):
                continue
            self._have_run.add(target)
            stock = replace(side.task, settings=Settings())
            with contextlib.suppress(MeasureError):  # the side's row will report the same error
                self._engine.measure(SEARCH_STOCK, stock, Turn())
            self.note(stock)
