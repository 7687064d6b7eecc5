"""A built workload as the engine sees it: jobs, each one call that times one or more phases."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

from threadbench._errors import Unsupported
from threadbench._records.schema import Metric
from threadbench._runtimes.reading import PoolInfo, Reading
from threadbench._settings.settings import Settings, values
from threadbench._workloads.api import Phase
from threadbench._workloads.device import Device

PLAIN_PHASE = "run"


@dataclass(frozen=True)
class JobInfo:
    """A description of a job's phases, knobs and memory, for the process that plans the run."""

    phases: tuple[str, ...]
    knobs: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # () stands for any count
    on_gpu: bool = False
    is_model: bool = False
    own_knobs: tuple[str, ...] = ()  # the knobs that the workload takes as parameters
    sample_bytes: int = 0  # the memory for each sample that is being processed
    input_bytes: int = 0  # the memory of the inputs, for each sample of the batch
    ignores: tuple[str, ...] = ("ranks",)  # knobs, other than workload ones, that cannot act on it
    unused: tuple[str, ...] = ()  # knobs of pools that are loaded, and that it never calls on
    backend: str | None = None  # if it is not eager torch
    takes: tuple[str, ...] = ()  # knobs that can be named, though only a run shows if they act

    def on_a_gpu(self) -> JobInfo:
        """Return a copy without the model knobs that choose CPU kernels or split work by thread."""
        kept = {*self.own_knobs, "memory_format", "compile", "micro_batch"}
        return replace(self, knobs={name: v for name, v in self.knobs.items() if name in kept})

    def lacks(self, settings: Settings) -> list[str]:
        """Return the knobs that ``settings`` sets and that this job does not offer."""
        absent = values(settings, "workload").keys() - {*self.knobs, *self.takes}
        return [name for name in values(settings) if name in absent or name in self.ignores]


class Job(ABC):
    """One call that can be timed again and again, for one or more phases."""

    @abstractmethod
    def info(self) -> JobInfo: ...

    @abstractmethod
    def work(self) -> dict[str, tuple[float | None, ...]]:
        """Return each phase's items, floating-point operations and bytes, where they are known."""

    @abstractmethod
    def time(self, loops: int) -> tuple[float, ...]:
        """Make ``loops`` calls, and return each phase's mean seconds."""

    @contextlib.contextmanager
    def prepared(self, settings: Settings, device: Device) -> Iterator[None]:
        self.device = device
        yield

    def observe(self) -> list[Reading]:
        return []

    def check(self) -> None:  # noqa: B027  (only a model has answers to check)
        """Raise Unsupported unless the job's outputs under the current settings match stock's."""

    def prime(self) -> None:  # noqa: B027  (most jobs have nothing to do)
        """Do the one-time work of the first calls at this size, which a smaller warm-up misses."""

    def warm(self, loops: int) -> None:
        self.time(loops)

    def finish_turn(self) -> dict[str, Metric]:
        """Return the job's own metrics for the calls since the last turn."""
        return {}

    def on_backend(self, name: str) -> Job:
        raise Unsupported(f"only a tb.Model runs on {name}")

    def pools(self) -> list[PoolInfo]:
        """Return the thread pools of the job's backend, which are known once the job has run."""
        return []


class PhaseJob(Job):
    """A job that times a user's function or ``Phase``."""

    def __init__(self, name: str, phase: Phase) -> None:
        self.name = name
        self.phase = phase

    def info(self) -> JobInfo:
        return JobInfo((self.name,))

    def work(self) -> dict[str, tuple[float | None, ...]]:
        return {self.name: (self.phase.items, self.phase.flops, self.phase.bytes)}

    def observe(self) -> list[Reading]:
        return list(getattr(self.phase, "observe", list)())

    def time(self, loops: int) -> tuple[float, ...]:
        run = self.phase.run
        setup = self.phase.setup
        total = 0.0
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
