"""Inside a program that is being tuned: timing its steps, and pausing between them."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple
from typing import Any, TextIO

import torch
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .._machine import memory, procfs
from .._model_knobs import engine, hook
from .._model_knobs.graphs import capture
from .._model_knobs.knobs import ModelKnobs
from .._model_knobs.replay import Replay
from .._model_knobs.survey import Survey
from .._runtimes import gpu
from .._scopes.live import live
from .._scopes.scope import Scope
from .._settings.catalogue import MODEL_KNOBS
from .._settings.settings import Settings
from ..kernels import _kept
from . import inside
from .orders import BELL, LEADER, LOG, ORDERS, StepCommand, StepKind

_BEFORE_TRAINING = 5.0  # seconds of inference that a program with an optimizer may start with
_EARLY_STEPS = 4


def _has_optimizer(kind: type = Optimizer) -> bool:
    """Whether the program has created an optimizer.

    torch marks a class's ``step`` when the first instance of the class is made.
    """
    is_made = hasattr(getattr(kind, "step", None), "hooked")
    return is_made or any(map(_has_optimizer, kind.__subclasses__()))


def _busy_seconds() -> float:
    """Return this thread's time on a CPU or in the run queue, without the time spent blocked."""
    fields = procfs.read("/proc/thread-self/schedstat").split()
    return time.thread_time() + (int(fields[1]) / 1e9 if fields else 0.0)


def _holds_lock() -> bool:
    """Whether this process has locked a file, as it does to keep a second copy out."""
    with contextlib.suppress(OSError):
        about = (procfs.read(f"/proc/self/fdinfo/{each}") for each in os.listdir("/proc/self/fd"))
        return any(" WRITE " in each for each in about)
    return False


def _batch_size(inputs: Iterable[Any]) -> int:
    first = next((each for each in inputs if isinstance(each, torch.Tensor | Mapping)), None)
    if isinstance(first, Mapping):
        return _batch_size(first.values())
    return first.size(0) if first is not None and first.dim() else 1


class StepTracker:
    """Logs the time at which each model call and optimizer step of a program ends.

    Its clock leaves out the time that the tracker itself takes.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._survey: Survey | None = None
        self._scope: Scope | None = None
        self._knobs: dict[str, Any] = {}
        self._sets_threads = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._log: int | None = None
        self._orders: TextIO | None = None
        self._order = StepCommand()
        self._zero = self._busy_zero = 0.0
        self._counts: Counter[StepKind] = Counter()
        self._samples = 0
        self._is_due = False
        self._checked: set[int] = set()
        self._watching: dict[int, Replay] = {}  # for each model that is in a call to be checked
        self._due: list[Replay] = []  # the calls whose backward passes may still come
        self._surveyed: set[int] = set()
        self._capture_seconds = 0.0
        self._lock = threading.RLock()

    def install(self) -> None:
        set_num_threads = torch.set_num_threads

        def noted(count: int) -> None:
            self._sets_threads = True
            set_num_threads(count)

        torch.set_num_threads = noted  # type: ignore[assignment]
        os.register_at_fork(after_in_child=self._start_afresh)
        register_optimizer_step_post_hook(self._after_optimizer)
        atexit.register(self._say_what_is_known)
        atexit.register(self._finish_checks)
        register_optimizer_step_pre_hook(self._before_optimizer)
        engine.observe(self)

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def _say(self, **facts: Any) -> None:
        if self._log is not None:
            os.write(self._log, json.dumps(facts).encode() + b"\n")

    @contextlib.contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        gpu.synchronize()
        self._note_capture()
        started, busy = time.perf_counter(), _busy_seconds()
        try:
            yield
        finally:
            gpu.synchronize()
            self._capture_seconds = capture.seconds_spent  # a check's own captures are within this
            self._zero += time.perf_counter() - started
            self._busy_zero += _busy_seconds() - busy

    def _begin(self) -> None:
        name = f"{os.getpid()}-{time.monotonic_ns()}"  # os.execv keeps the process's id
        self._log = os.open(self._path(name + LOG), os.O_WRONLY | os.O_CREAT)
        rank = os.environ.get("RANK")
        pools_before = time.process_time() - time.thread_time()
        self._say(rank=rank, began=time.time(), pools_before=pools_before)
        if rank in (None, "0") and os.path.exists(self._path(ORDERS)):
            with contextlib.suppress(FileExistsError):
                os.symlink(name, self._path(LEADER))
                self._orders = open(self._path(ORDERS))  # noqa: SIM115  (for the process's life)
                self._take_order()
        gpu.synchronize()
        self._zero = time.perf_counter()
        self._busy_zero = _busy_seconds()

    def _take_order(self) -> None:
        assert self._orders is not None
        line = self._orders.readline()
        if not line:  # whoever started this program is gone
            raise SystemExit(1)
        self._order = StepCommand(*json.loads(line))
        self._is_due = False
        if self._order.kind is None:
            self._survey = Survey()
            engine.set_for_process(self._survey)
        elif self._order.knobs is not None:
            self._switch(self._order.knobs)
        if hook.for_process:
            hook.for_process.captures_steps = self._order.is_warm

    def _switch(self, knobs: dict[str, Any]) -> None:
        if self._scope:
            self._scope.__exit__()
        self._scope = live(Settings(**knobs)).__enter__()
        engine.set_for_process(ModelKnobs(knobs) if knobs.keys() & MODEL_KNOBS else None)
        if any(knobs.get(name) != self._knobs.get(name) for name in ("intra_op", "precision")):
            _kept.forget()  # the weights are packed in another way now
        self._knobs = knobs
        self._checked.clear()

    def _say_what_is_known(self) -> None:
        self._say(
            offered=self._survey.offered() if self._survey else {},
            readings=list(map(astuple, hook.read_back())),
            sets_threads=self._sets_threads,
            **({"holds_lock": True} if _holds_lock() else {}),
        )

    def _wait(self) -> None:
        self._finish_checks()
        with self._clock_stopped():
            started = time.perf_counter()
            if self._order.reports:
                self._say_what_is_known()
                inside.write_report(0.0, time.time())
            self._say(aside=time.perf_counter() - started)
            with open(self._path(BELL), "wb") as bell:
                bell.write(b"w")
            self._take_order()

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        started = time.perf_counter()
        with self._clock_stopped():
            yield
        self._say(aside=time.perf_counter() - started)

    def _finish_checks(self, only_differentiated: bool = False) -> None:
        ready = [each for each in self._due if each.gradients or not only_differentiated]
        self._due = [each for each in self._due if each not in ready]
        for replay in ready:
            with self._aside():
                self._say(errors=hook.for_process and replay.errors(hook.for_process))

    def _before_optimizer(self, *_: Any) -> None:
        if self._due and not torch.compiler.is_compiling():
            self._finish_checks()

    def _note_capture(self) -> None:
        """Take the time of new graph captures off the clock, and log it separately.

        A capture is made once, so it is no part of a step.
        """
        if seconds := capture.seconds_spent - self._capture_seconds:
            self._capture_seconds += seconds
            self._zero += seconds
            self._busy_zero += seconds
            self._say(capture_seconds=self._capture_seconds)

    def before(self, model: Module, args: Any, kwargs: dict[str, Any]) -> None:
        if self._log is None:
            with self._lock, contextlib.suppress(FileNotFoundError):  # it has outlived its run
                if self._log is None:
                    self._begin()
        if self._is_due:
            self._wait()
        self._samples += _batch_size((*args, *kwargs.values()))
        self._finish_checks(only_differentiated=True)
        if self._order.checks and id(model) not in self._checked:
            self._checked.add(id(model))
            own = model.module if isinstance(model, DistributedDataParallel) else model
            with self._aside():
                self._watching[id(model)] = Replay(own, args, kwargs)
        if self._survey:  # each model's first call is enough, and watching slows every operator
            engine.set_operators(self._survey, id(model) not in self._surveyed)
            self._surveyed.add(id(model))

    def after(self, model: Module, output: Any) -> None:
        if replay := self._watching.pop(id(model), None):
            self._due.append(replay)
            if not replay.watch(output):
                self._finish_checks()
        self._step_ended("call")

    def _after_optimizer(self, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            self._step_ended("optimizer")

    def _own_kind(self, seconds: float) -> StepKind:
        if self._counts["optimizer"]:
            return "optimizer"
        may_train = torch.is_grad_enabled() or seconds < _BEFORE_TRAINING
        return "optimizer" if may_train and _has_optimizer() else "call"

    def _step_ended(self, kind: StepKind) -> None:
        if self._log is None:
            return
        if gpu.synchronize():
            self._say(uses_gpu=True)
        self._note_capture()
        seconds = time.perf_counter() - self._zero
        self._counts[kind] += 1
        count = self._counts[kind]
        busy = _busy_seconds() - self._busy_zero
        self._say(step=[kind, seconds, busy, memory.resident()], samples=self._samples)
        if threading.current_thread() is not threading.main_thread():
            self._say(is_threaded=True)
        if count < _EARLY_STEPS or count.bit_count() == 1:  # a worker may be killed at any time
            self._say_what_is_known()
        order = self._order
        if count < order.until or seconds < order.seconds:
            return
        if order.kind == kind:
            with self._lock:
                self._wait()
        elif order.kind is None and self._own_kind(seconds) == kind:
            self._is_due = True
