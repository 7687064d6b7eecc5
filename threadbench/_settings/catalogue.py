"""The list of every knob, from which the flags, ``Settings``, the search and profiles are built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .._runtimes import registry
from .._runtimes.catalogue import RUNTIMES, one_of
from .._runtimes.reading import Reading
from .knob import Kind, Knob
from .knobs.model import ModelKnob, capture_allowance, in_program
from .knobs.threads import ThreadCount

# Each entry is a module of ``knobs`` and its class. Thread counts are declared by the runtimes.
_LISTED = (
    "affinity.Affinity",
    "inter_op.InterOp",
    "dataloader.DataLoader",
    "wait.Wait",
    "heap.Heap",
    "huge_pages.HugePages",
    "allocator.Allocator",
    "model.MemoryFormat",
    "model.Conv",
    "model.Linear",
    "model.Fuse",
    "model.Compile",
    "model.Precision",
    "batch.Workers",
    "batch.MicroBatch",
    "execution.Execution",
    "scaling.Instances",
    "scaling.Ranks",
    "scaling.Nodes",
)

_THREAD_COUNTS = [ThreadCount(runtime) for runtime in RUNTIMES if runtime.knob_help]
_OTHERS = [one_of(each, f"{__package__}.knobs") for each in _LISTED]

KNOBS: dict[str, Knob] = {knob.name: knob for knob in (*_THREAD_COUNTS, *_OTHERS)}
POOL_KNOBS = tuple(knob.name for knob in _THREAD_COUNTS)
MATH_KNOBS = ("intra_op", "blas", "openmp", "numba")
LEADING_KNOBS = ("intra_op", "numba")  # where these pools work, the others only help them
# These count workers, each of which has the other pools.
OUTER_KNOBS = (*(runtime.knob for runtime in RUNTIMES if runtime.is_outer), "dataloader")
INNER_KNOBS = tuple(name for name in POOL_KNOBS if name not in OUTER_KNOBS)
BESIDE_TORCH = tuple(knob.name for knob in _THREAD_COUNTS if knob.name != "intra_op")
THREAD_KNOBS = (*(knob.name for knob in _THREAD_COUNTS), "inter_op")
SCALED_KNOBS = (*THREAD_KNOBS, "workers")  # a sweep over one of these reports how it scales
MODEL_KNOBS = tuple(name for name, knob in KNOBS.items() if isinstance(knob, ModelKnob))

# The first release's knobs. Any later one leaves its name to a user's parameter or placeholder,
# which may be older than it, so this list never grows.
RESERVED = (
    *("intra_op", "blas", "openmp", "numba", "affinity", "inter_op", "wait", "heap", "huge_pages"),
    *("allocator", "memory_format", "conv", "workers", "micro_batch", "execution"),
    *("instances", "ranks", "nodes"),
)


def of_kind(kind: Kind) -> tuple[str, ...]:
    return tuple(name for name, knob in KNOBS.items() if knob.kind == kind)


def read_back() -> list[Reading]:
    """Return the readings of this process's knobs that ``current`` shows."""
    readings = [each for pool in registry.pools() for each in pool.observe()]
    knobs = (KNOBS[name] for name in (*of_kind("start-up"), *of_kind("live")))
    readings += [each for knob in knobs if knob.is_current for each in knob.read_back()]
    return readings + in_program()


def read_back_also(asked: Iterable[str]) -> list[Reading]:
    """Return readings of the knobs in ``asked`` that ``read_back`` leaves out."""
    knobs = (KNOBS[name] for name in asked if name not in THREAD_KNOBS)
    return [each for knob in knobs if not knob.is_current for each in knob.read_back()]


def useful_before_capture(point: Mapping[str, object]) -> list[str]:
    """Return the start-up knobs of a point that help until its graphs have been captured.

    A captured graph plans its own memory. The steps before the capture do not, and so they gain
    from a knob such as ``heap=keep``.
    """
    at_start = [name for name in point if name in KNOBS and KNOBS[name].kind == "start-up"]
    likely = [name for name in at_start if point[name] == KNOBS[name].likely]
    return likely if capture_allowance(point) else []
