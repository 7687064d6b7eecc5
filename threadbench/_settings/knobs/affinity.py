"""The knob ``affinity``."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ..._errors import InputError
from ..._machine import sysfs
from ..._machine.budget import cpu_budget
from ..._runtimes.pinning import SUPPORTED, pinning
from ..._runtimes.reading import Reading
from ..knob import EVERY_POOL, Candidates, Knob, SearchContext
from ..values import count

if TYPE_CHECKING:
    from ..._machine.identity import Machine


class Affinity(Knob):
    """The knob that pins the process to CPUs, given as a placement's name or as CPU ids."""

    name = "affinity"
    kind = "live"
    help = "The CPUs that the process is pinned to"
    choices = ("compact", "spread")
    usage = "compact|spread|CPUS"
    control = pinning
    is_injected = False  # a program inherits it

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

    def check_here(self, value: Any) -> None:
        allowed = cpu_budget(pinning.unpinned()).cpus
        if isinstance(value, tuple) and not set(value) <= set(allowed):
            raise InputError(
                f"affinity {sysfs.format_cpus(value)} is not allowed:"
                f" the CPUs here are {sysfs.format_cpus(allowed)}"
            )

    def candidates(self, situation: SearchContext) -> Candidates:
        machine = situation.machine
        if not (situation.thorough and situation.pools and machine.cpus > 2):
            return Candidates()
        return Candidates.beside_stock(*(self.choices if machine.numa_nodes > 1 else ["compact"]))

    def guesses(self, machine: Machine) -> list[dict[str, Any]]:
        """Suggest pinning to one NUMA node of several, whose threads share their memory."""
        one_node = {EVERY_POOL: 1, "intra_op": machine.usable_cores // machine.numa_nodes}
        return [{**one_node, self.name: "compact"}] if machine.numa_nodes > 1 else []

    def read_back(self) -> list[Reading]:
        return [Reading("process", self.name, sorted(os.sched_getaffinity(0)))] if SUPPORTED else []

    def took_effect(self, asked: Any, read: Any) -> bool:
        return list(read) == list(asked)
