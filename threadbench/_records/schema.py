"""The result format. docs/formats.md describes each field."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct, convert, field

from threadbench._machine.identity import Machine
from threadbench._records.files import FORMAT
from threadbench._runtimes.reading import PoolInfo, Reading
from threadbench._settings.values import Scalar, Value
from threadbench._stats.ratios import Positive, Speedup

MEMORY = "peak_memory"  # the metric that a comparison judges beside time
THROUGHPUT = "throughput"  # judged beside time where a side has several copies
CPU_SECONDS = "cpu_seconds"  # the metric for the CPU time of a call, in a sweep over threads
EFFICIENCY = "efficiency"  # the speedup over the fewest threads or ranks, divided by their growth
COMPILE = "compile"  # the metric for the time that a first call took beyond a later one
CAPTURE = "capture"  # the metric for the time that capturing a program's graphs took
ERROR = "error"  # the metric for how far a model's outputs are from stock's
GRADIENT_ERROR = "gradient_error"
STEPS_PHASE = "steps"  # of a command that is judged on its steps
STEP_NAMES = {"optimizer": "optimizer step", "call": "model call"}
WHOLE_RUN = "whole_run"  # the metric for a command's whole time, where the rows are for its steps
PRINTED = "metric"  # the metric for the number that --metric reads from a command's output
TAIL_LATENCY = "p99"  # the metric for a load's 99th percentile, where no --require names one
LOAD_CPUS = "load_cpus"  # the metric for the CPUs that a load generator took from its service
CANDIDATE = "candidate"  # the label of a tune's row whose settings were not kept


class Metric(Struct, frozen=True, omit_defaults=True):
    """A figure of a row other than its time."""

    value: float
    unit: str
    better: Literal["higher", "lower"]
    samples: list[float] | None = None  # one for each process, where the metric is judged
    speedup: Speedup | None = None


def error_metrics(outputs: float, gradients: float | None) -> dict[str, Metric]:
    errors = {ERROR: outputs, GRADIENT_ERROR: gradients}
    return {name: Metric(each, "", "lower") for name, each in errors.items() if each is not None}


class Row(Struct, frozen=True, kw_only=True):
    """The samples of one side for one phase at one point, or the reason that it has none."""

    id: str
    environment: str
    workload: str
    params: dict[str, Scalar]
    phase: str
    backend: str | None = None
    device: str = "cpu"
    label: str
    variant: str | None = None  # in a comparison, what tells this pair from others at its point
    status: Literal["ok", "skipped", "failed"]
    reason: str | None = None
    settings: dict[str, Any] = {}
    observed: list[Reading] = []
    seconds: Positive | None = None
    samples: list[list[float]] = []
    peak_bytes: int | None = None
    metrics: dict[str, Metric] = {}
    speedup: Speedup | None = None

    def __post_init__(self) -> None:
        if self.status == "ok" and self.seconds is None:
            raise ValueError("a row that is ok needs its seconds")


class Trial(Struct, frozen=True, kw_only=True):
    """One point that a search tried.

    Its ratio helped to pick the winner, so it is not evidence of the winner's gain.
    """

    params: dict[str, Scalar]
    phase: str
    settings: dict[str, Value]
    status: Literal["ok", "pruned", "failed"]
    reason: str | None = None
    seconds: float | None = None
    ratio: Positive | None = None
    peak_bytes: int | None = None
    winner: bool = False
    error: float | None = None  # of the models' outputs, where they were checked


class KnobGain(Struct, frozen=True, kw_only=True):
    """How much worse the winner is with one knob left stock."""

    knob: str
    ratio: Positive | None = None  # None if it was not measured
    low: Positive | None = None
    high: Positive | None = None
    at_least: bool = False  # the runs without it were cut off
    reason: str | None = None  # why it was not measured
    together: list[str] = []  # the knobs that were left stock with it, for lack of time


class Addition(Struct, frozen=True, kw_only=True):
    """One step of a ``Breakdown``: the gain from adding some settings to the earlier ones."""

    settings: dict[str, Value]
    ratio: Positive
    low: Positive | None = None
    high: Positive | None = None
    for_larger: bool = False  # it gave too little here, and is kept for larger sizes


class Breakdown(Struct, frozen=True, kw_only=True):
    """The steps from stock to the winner of one of a sweep's searches, with the gain of each."""

    params: dict[str, Scalar]
    phase: str
    rounds: int
    additions: list[Addition]
    dropped: dict[str, Value] = {}  # the settings that gave too little


class TuneEnding(StrEnum):
    """How a tune ended."""

    FASTER = "faster"
    NO_GAIN = "no gain"
    INCONCLUSIVE = "inconclusive"


class Shortfall(StrEnum):
    """Why a tune is inconclusive."""

    BUDGET = "budget"
    TRIALS = "trials"  # the limit on trials was reached
    NOISE = "noise"
    FAILURE = "failure"  # the winner failed in a fresh run


class Candidate(Struct, frozen=True, kw_only=True):
    """The best point of a tune that kept no settings, with its speedup over stock."""

    settings: dict[str, Value]  # its knobs and parameters
    speedup: Speedup | None = None


class PrintedRun(Struct, frozen=True, kw_only=True):
    """The numbers that one run of a tune printed, for ``--metric`` and ``--require``."""

    point: dict[str, Value]  # the knobs and parameters that differ from stock's
    metrics: dict[str, Metric]


class Tuning(Struct, frozen=True, kw_only=True):
    """What ``tune`` concluded. The settings and parameters are those of the profile."""

    objective: str
    study: str
    confirmed: bool = False
    settings: dict[str, Value] = {}
    params: dict[str, Scalar] = {}
    gains: list[KnobGain] = []
    dropped: list[str] = []
    stock_seconds: list[float] = []  # of every process that ran stock, in the search too
    steps: int | None = None  # how many of a command's steps it was judged on
    step_kind: Literal["optimizer", "call"] | None = None
    captures_early: bool = False  # the command was seen to run long enough to repay a capture
    searched: bool = True  # False if the budget or the limit on trials left first guesses untried
    seconds_wanted: float | None = None  # a budget that would have done, if this one did not
    ending: TuneEnding | None = None  # see ``endings.of``, for a result that has none
    shortfall: Shortfall | None = None
    candidate: Candidate | None = None
    runs: list[PrintedRun] = []
    profile: str | None = None  # the file that the profile was written to
    folder: str | None = None  # the folder in which the tune ran
    program_folders: list[str] = []  # where threadbench and the command are, for a PATH


class Missing(Struct, frozen=True):
    """A point that was asked for and has not been measured yet, with the baseline's forecast."""

    params: dict[str, Scalar]
    phase: str
    seconds: float | None = None
    peak_bytes: int | None = None
    workload: str | None = None  # in a suite or a comparison


class Kernels(Struct, frozen=True, omit_defaults=True):
    """The compiled kernels' instruction set, or why there are none and how to get them."""

    variant: str | None = None
    reason: str | None = None
    remedy: str | None = None


class Environment(Struct, frozen=True, kw_only=True):
    """The machine and software that rows were measured on."""

    host: str | None = None
    commit: str | None = None
    software: dict[str, str] = {}
    env: dict[str, str] = {}
    machine: Machine
    runtimes: list[PoolInfo] = []
    kernels: Kernels | None = None


class Asked(Struct, frozen=True, kw_only=True):
    """The entries of a result's ``request`` that reports read. Each kind of study writes some."""

    target: str | None = None
    command: bool = False  # the target is a command, and not a function
    params: dict[str, list[Scalar]] = {}
    on: str | None = None  # "slurm" for a run on a cluster
    metric: str | None = None
    require: list[str] | None = None
    load: str | None = None
    max_memory: float | None = None
    tolerance: float | None = None  # for the knob ``precision``
    sides: list[str] = []  # the labels of a comparison's sides
    targets: list[str] = []
    commits: list[str] | None = None
    saved: bool = False  # the comparison is of saved results


class Document(Struct, frozen=True, kw_only=True):
    """A whole result. While a run makes one, only its ``Recorder`` changes it."""

    format: int = FORMAT
    kind: str
    created: str
    complete: bool = False
    request: dict[str, Any] = {}  # all that ``--resume`` compares. See also ``asked``
    warnings: list[str] = []
    missing: list[Missing] = []
    trials: list[Trial] = []
    breakdowns: list[Breakdown] = []
    tuning: Tuning | None = None
    environments: dict[str, Environment] = {}
    rows: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        convert(self.request, Asked)  # a damaged request is refused as the file is read
        for row in self.rows:
            if row.environment not in self.environments:
                raise ValueError(f"row {row.id} names an environment that is not there")

    @property
    def asked(self) -> Asked:
        return convert(self.request, Asked)
