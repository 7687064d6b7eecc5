"""A built workload as the engine sees it: jobs, each one call that times one or more phases."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from threadbench._errors import InputError, Unsupported, shown
from threadbench._records.schema import Metric, Runtime
from threadbench._settings.settings import Settings, values
from threadbench._workloads.api import Phase, is_workload
from threadbench._workloads.device import Device
from threadbench._workloads.model import Model

PLAIN_PHASE = "run"


@dataclass(frozen=True)
class Offer:
    """What a job is, for the process that plans the run."""

    phases: tuple[str, ...]
    knobs: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # () stands for any count
    on_gpu: bool = False
    is_model: bool = False
    own_knobs: tuple[str, ...] = ()  # those that the workload takes as parameters
    sample_bytes: int = 0  # the memory for each sample that is being processed
    input_bytes: int = 0  # and for each sample of the batch
    ignores: tuple[str, ...] = ("ranks",)  # knobs, other than workload ones, that cannot act on it
    unused: tuple[str, ...] = ()  # knobs of pools that are loaded, and that it never calls on
    backend: str | None = None  # if it is not eager torch

    def lacks(self, settings: Settings) -> list[str]:
        """The knobs that are set and that it does not offer."""
        absent = values(settings, "workload").keys() - self.knobs.keys()
        return [name for name in values(settings) if name in absent or name in self.ignores]


class Job(ABC):
    @abstractmethod
    def offer(self) -> Offer: ...

    @abstractmethod
    def work(self) -> dict[str, tuple[float | None, ...]]:
        """Each phase's items, floating-point operations and bytes, as far as they are known."""

    @abstractmethod
    def time(self, loops: int) -> tuple[float, ...]:
        """Each phase's mean seconds over ``loops`` calls."""

    @contextlib.contextmanager
    def prepared(self, settings: Settings, device: Device) -> Iterator[None]:
        self.device = device
        yield

    def observe(self) -> list[dict[str, Any]]:
        return []

    def prime(self) -> None:  # noqa: B027  (most jobs have nothing to do)
        """Do what only its first calls at this size would do, if a smaller warm-up misses that."""

    def warm(self, loops: int) -> None:
        self.time(loops)

    def finish_turn(self) -> dict[str, Metric]:
        """Its own figures for the calls since the last turn."""
        return {}

    def on_backend(self, name: str) -> Job:
        raise Unsupported(f"only a tb.Model runs on {name}")

    def runtimes(self) -> list[Runtime]:
        """Its backend's own pools, once it has run."""
        return []


class PhaseJob(Job):
    def __init__(self, name: str, phase: Phase) -> None:
        self.name, self.phase = name, phase

    def offer(self) -> Offer:
        return Offer((self.name,))

    def work(self) -> dict[str, tuple[float | None, ...]]:
        return {self.name: (self.phase.items, self.phase.flops, self.phase.bytes)}

    def observe(self) -> list[dict[str, Any]]:
        return list(getattr(self.phase, "observe", list)())

    def time(self, loops: int) -> tuple[float, ...]:
        run, setup, total = self.phase.run, self.phase.setup, 0.0
        for calls in [1] * loops if setup else [loops]:
            if setup:
                setup()
            self.device.wait()
            started = perf_counter()
            for _ in range(calls):
                run()
            self.device.wait()
            total += perf_counter() - started
        return (total / loops,)


def _phase(name: object, made: object) -> PhaseJob:
    if not isinstance(name, str) or not (isinstance(made, Phase) or callable(made)):
        raise InputError(
            "a workload returns a tb.Model, a function, a tb.Phase, or a dict of the last two"
            f" by name; this one gave {shown(made)}"
        )
    return PhaseJob(name, made if isinstance(made, Phase) else Phase(made))


def _timed_itself(call: Callable[[], object]) -> Phase:
    import inspect

    def run() -> None:
        returned = call()
        if isinstance(returned, Model | Phase):
            raise InputError("the function returns a workload: mark it with @tb.workload")

    function = getattr(call, "func", call)
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise InputError(
            "calling a coroutine or generator does no work: wrap it in a function that does"
        )
    return Phase(run)


def build(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Job]:
    """Run a workload's set-up. A function that is not marked as one is itself what is timed."""
    call = functools.partial(function, **arguments)
    made = call() if is_workload(function) else _timed_itself(call)
    if isinstance(made, Model):
        from threadbench._workloads.model_jobs import model_jobs

        return model_jobs(made)
    if isinstance(made, Job):
        return {made.offer().phases[-1]: made}
    phases = made if isinstance(made, dict) and made else {PLAIN_PHASE: made}
    return {name: _phase(name, phase) for name, phase in phases.items()}
