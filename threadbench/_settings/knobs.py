"""Every knob, declared once. The command's flags, the search space and profiles come from here."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from threadbench._errors import InputError, shown, unknown
from threadbench._machine import sysfs

MAX_THREADS = 4096
STOCK = "stock"  # how users write "leave this knob alone" in a list of values
_SWITCH = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


def count(name: str, value: Any, most: int = MAX_THREADS, least: int = 1) -> int:
    """``value`` as a whole number within bounds."""
    if isinstance(value, str) and re.fullmatch(r"\s*[+-]?[0-9]{1,30}\s*", value):
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{name} {shown(value)} is not allowed: it must be a whole number")
    number = operator.index(value)
    if not least <= number <= most:
        bound = f"smallest is {least}" if number < least else f"largest is {most}"
        raise InputError(f"{name} {number} is not allowed: the {bound}")
    return number


@dataclass(frozen=True)
class Knob:
    """A knob whose values are words."""

    name: str
    kind: Literal["live", "start-up", "workload", "scaling"]
    help: str
    choices: tuple[Any, ...] = ()
    yields_name: bool = False  # to a user's parameter or placeholder, which may be older than it

    @property
    def usage(self) -> str:
        return "|".join(map(spell, self.choices))

    def parse(self, value: Any) -> Any:
        """The checked value, from Python or from text."""
        if not isinstance(value, str) or value not in self.choices:
            raise unknown(f"{self.name} value", value, self.choices)
        return value


@dataclass(frozen=True)
class Count(Knob):
    most: int = MAX_THREADS

    @property
    def usage(self) -> str:
        return "N"

    def parse(self, value: Any) -> int:
        return count(self.name, value, self.most)


@dataclass(frozen=True)
class Switch(Knob):
    choices: tuple[Any, ...] = (True, False)

    def parse(self, value: Any) -> bool:
        if str(value).lower() not in _SWITCH:
            raise unknown(f"{self.name} value", value, ("on", "off"))
        return _SWITCH[str(value).lower()]


@dataclass(frozen=True)
class Placement(Knob):
    choices: tuple[Any, ...] = ("compact", "spread")

    @property
    def usage(self) -> str:
        return "compact|spread|CPUS"

    def parse(self, value: Any) -> Any:
        if isinstance(value, str):
            if not value[:1].isdecimal():
                return super().parse(value)
            try:
                value = sysfs.parse_cpus(value.replace("+", ","))
            except ValueError as error:
                raise InputError(f"{self.name}: {error}") from None
        ids = value if isinstance(value, Iterable) else (value,)
        cpus = {count("CPU id", cpu, sysfs.MAX_CPUS - 1, least=0) for cpu in ids}
        if not cpus:
            raise InputError(f"{self.name} needs at least one CPU id")
        return tuple(sorted(cpus))


KNOBS: dict[str, Knob] = {
    knob.name: knob
    for knob in (
        Count("intra_op", "live", "Threads inside one torch operation, its MKL included"),
        Count("blas", "live", "Threads of each BLAS that torch does not use"),
        Count("openmp", "live", "Threads of each OpenMP runtime that torch does not use"),
        Count("numba", "live", "Threads of numba's parallel loops"),
        Placement("affinity", "live", "The CPUs that the process is pinned to"),
        Count("inter_op", "start-up", "Threads that run a graph's branches side by side"),
        Knob("wait", "start-up", "What idle pool threads do", ("spin", "sleep")),
        Knob("heap", "start-up", "What malloc does with freed memory", ("keep", "return")),
        Switch("huge_pages", "start-up", "Transparent huge pages for torch's tensors"),
        Knob("allocator", "start-up", "A malloc to preload", ("jemalloc", "tcmalloc")),
        Knob("memory_format", "workload", "Layout of images", ("contiguous", "channels_last")),
        Knob("conv", "workload", "Convolution algorithm", ("im2col", "direct", "winograd")),
        Knob("linear", "workload", "What runs dense layers", ("blas", "onednn"), yields_name=True),
        Switch(
            "fuse",
            "workload",
            "Batch norm, skips, ReLU and pooling in one kernel",
            yields_name=True,
        ),
        Count("workers", "workload", "Threads that split the batch among them"),
        Count("micro_batch", "workload", "Samples processed at a time", most=2**31),
        Knob("execution", "workload", "How ONNX Runtime runs branches", ("sequential", "parallel")),
        Count("instances", "scaling", "Pinned copies that share the CPUs and run at once"),
        Count("ranks", "scaling", "Processes of a data-parallel training, on each node"),
        Count("nodes", "scaling", "Slurm nodes that those processes run on"),
    )
}
RESERVED = tuple(name for name, knob in KNOBS.items() if not knob.yields_name)
POOL_KNOBS = ("intra_op", "blas", "openmp", "numba")
THREAD_KNOBS = (*POOL_KNOBS, "inter_op")


def of_kind(kind: str) -> tuple[str, ...]:
    return tuple(name for name, knob in KNOBS.items() if knob.kind == kind)


def spell(value: Any) -> str:
    """A knob's value as it is written on the command line."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple | list):
        return sysfs.format_cpus(value).replace(",", "+")  # a comma would separate values
    return STOCK if value is None else str(value)


def spell_all(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={spell(value)}" for name, value in values.items())
