"""The requests, replies and errors that pass between the engine and its workers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

from threadbench._launch.orders import StepCommand
from threadbench._measure.command.steps import Checked, StepLogs
from threadbench._records.schema import Metric
from threadbench._runtimes.reading import Reading
from threadbench._secrets import hidden
from threadbench._settings.settings import Settings
from threadbench._settings.values import Params, Value
from threadbench._workloads.target import Target


@dataclass(frozen=True)
class Task:
    """A job to measure, with its parameters, settings and device."""

    params: Params
    job: str
    settings: Settings = field(default_factory=Settings)
    device: str = "cpu"
    target: Target | None = None  # by default the engine's
    backend: str | None = None  # by default the engine's, or else eager torch


@dataclass(frozen=True)
class ReplicaInfo:
    """A worker's place among copies that run at once."""

    rank: int
    count: int
    beside: int  # how many of the copies are on this worker's machine
    meeting: str  # the file through which the copies find each other
    host: str | None = None  # the Slurm node that it runs on, if it is started through srun

    @property
    def index(self) -> int:
        return self.rank % self.beside


@dataclass(frozen=True)
class Launch:
    """The start-up choices of a worker process, which cannot change while it lives."""

    startup: Settings
    backend: str | None = None
    member: ReplicaInfo | None = None
    preload: bool = False  # a built-in workload imports torch at once, not when it is built


@dataclass(frozen=True)
class Turn:
    """Instructions for one turn: an uninterrupted series of timed calls of a task."""

    seconds: float = 0.0  # keep calling for this long, and once at least
    warm_params: Params | None = None  # warm up at this smaller size
    each_call: bool = False  # a sample is one call, wherever the clock allows
    brief: bool = False  # the turn's one sample is the median call
    cpu: int | None = None  # where work that uses one thread starts
    cut_off: float | None = None  # give up once a call has taken this long
    most_bytes: float = math.inf  # give up once the process has grown past this size
    checks: bool = False  # a model's answers are first compared with stock's
    has_steps: bool = False  # a command's torch program logs its steps
    order: StepCommand | None = None  # the program is stopped once it has carried this out
    keeps_server: bool = False  # a service's server may serve several turns


class CommandFacts(NamedTuple):
    """The extra results of a command's run: its output, its step logs and whether it ended."""

    printed: str  # on standard output
    steps: StepLogs
    has_ended: bool


class ServiceFacts(NamedTuple):
    """The extra results of a service's run, such as the server's log and start-up time."""

    log: str  # what the server printed while the load ran
    start_seconds: float  # 0 if the server was running already
    offered: dict[str, tuple[Value, ...]]  # in the first run, the model knobs that could act
    errors: list[Checked]  # of each model, if the turn asked for a check


@dataclass(frozen=True)
class Measurement:
    """The times, memory and readings from one or more turns of a task in one process."""

    samples: dict[str, list[float]]  # phase -> seconds a call
    cpu_seconds: list[float]  # for a call, one figure a turn
    peak_bytes: int
    observed: list[Reading]
    work: dict[str, tuple[float | None, ...]] = field(default_factory=dict)
    output: str = ""  # what a command printed
    carried_bytes: int = 0  # of the peak, what earlier tasks left in the process
    metrics: dict[str, Metric] = field(default_factory=dict)  # the job's own
    rates: dict[str, list[float]] = field(default_factory=dict)  # calls a second, of all copies
    command: CommandFacts | None = None
    service: ServiceFacts | None = None
    resident: list[int] = field(default_factory=list)  # the process's size in bytes over time

    def throughput(self, phase: str) -> float:
        """Return the items a second, or the calls a second if the job counts no items."""
        calls = median(self.rates[phase]) if self.rates else 1 / median(self.samples[phase])
        return calls * (next(iter(self.work.get(phase, ())), None) or 1)

    @property
    def call_seconds(self) -> float:
        """The median time of a whole call, whichever of its phases that is."""
        return max(map(median, self.samples.values()))

    def __add__(self, later: Measurement) -> Measurement:
        return Measurement(
            {phase: seconds + later.samples[phase] for phase, seconds in self.samples.items()},
            self.cpu_seconds + later.cpu_seconds,
            max(self.peak_bytes, later.peak_bytes),
            later.observed,
            later.work,
            later.output,
            later.carried_bytes,
            later.metrics,
            {phase: rates + later.rates[phase] for phase, rates in self.rates.items()},
            resident=later.resident,
        )


class MeasureError(Exception):
    """A task gave no measurement. Its row is failed or skipped, and the study goes on."""

    def __init__(self, status: Literal["skipped", "failed"], reason: str) -> None:
        super().__init__(status, reason)
        self.status = status

    @property
    def reason(self) -> str:
        """The reason for the error, with secrets masked, since it may quote the program."""
        return hidden(self.args[1])

    def __str__(self) -> str:
        return self.reason


class BadInput(MeasureError):
    """The workload refused a parameter or a setting."""


class WorkerDied(MeasureError):
    """The worker's process ended."""


class OutOfMemory(MeasureError):
    """An allocation failed."""


class CutOff(MeasureError):
    """A call ran past its turn's ``cut_off``."""


class OutputMismatch(MeasureError):
    """What a command printed does not fit ``--metric``, ``--require`` or ``--check``."""

    def __init__(self, reason: str) -> None:
        super().__init__("failed", reason)


class IsListening(MeasureError):
    """The command is a server: it waits for requests, and would never end."""

    def __init__(self, port: int) -> None:
        reason = (
            f"it listens on port {port} and is idle, so it is a service, which needs a load"
            " (if it ends by itself, give --timeout)"
        )
        super().__init__("failed", reason)
        self.port = port


class OutOfTime(Exception):
    """The run's budget has ended."""
