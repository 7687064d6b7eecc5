"""Which logical CPUs share a core, a socket and a NUMA node, and the order in which to use them."""

from __future__ import annotations

import os
from collections.abc import Collection
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

from . import sysfs


class Core(NamedTuple):
    """A physical core and its hardware threads."""

    cpus: tuple[int, ...]  # its online hardware threads
    package: int = 0  # named by its lowest CPU, since some kernels give every package the id -1
    node: int = 0
    capacity: int | None = None  # relative speed, where cores differ


def cpu_folder(root: Path) -> Path:
    return root / "sys/devices/system/cpu"


def _online(folder: Path) -> tuple[int, ...]:
    if text := sysfs.read(folder / "online"):
        return sysfs.parse_cpus(text)
    present = (path for path in folder.glob("cpu[0-9]*") if sysfs.read(path / "online") != "0")
    return tuple(sorted(int(path.name[3:]) for path in present))


def read_cores(root: Path) -> tuple[Core, ...]:
    """The online cores under a ``/sys`` tree. Empty where there is none."""
    folder = cpu_folder(root)
    online = set(_online(folder))
    nodes = {
        cpu: int(path.name[4:])
        for path in folder.parent.glob("node/node[0-9]*")
        for cpu in sysfs.cpu_set(path, "cpulist", "cpumap")
    }
    # Intel's hybrid CPUs list their efficiency cores here and may give no capacity.
    small = set(sysfs.parse_cpus(sysfs.read(root / "sys/devices/cpu_atom/cpus")))
    cores: list[Core] = []
    seen: set[int] = set()
    for cpu in sorted(online):
        if cpu in seen:
            continue
        place = folder / f"cpu{cpu}/topology"
        siblings = {cpu, *sysfs.cpu_set(place, "thread_siblings_list", "thread_siblings")} & online
        package = sysfs.cpu_set(place, "core_siblings_list", "core_siblings")
        capacity = sysfs.number(place.parent / "cpu_capacity")
        if small and capacity in (None, 1024):
            capacity = 512 if cpu in small else 1024
        seen |= siblings
        cores.append(
            Core(tuple(sorted(siblings)), min(package, default=0), nodes.get(cpu, 0), capacity)
        )
    return tuple(cores)


@cache
def local_cores() -> tuple[Core, ...]:
    return read_cores(sysfs.ROOT) or tuple(Core((cpu,)) for cpu in range(os.cpu_count() or 1))


def cores_within(cores: Collection[Core], allowed: Collection[int]) -> list[Core]:
    """Return the cores cut down to the allowed CPUs, the fastest first and then node by node."""
    allowed = set(allowed)
    known = {cpu for core in cores for cpu in core.cpus}
    kept = [
        Core(cpus, core.package, core.node, core.capacity)
        for core in chain(cores, (Core((cpu,)) for cpu in allowed - known))
        if (cpus := tuple(cpu for cpu in core.cpus if cpu in allowed))
    ]
    return sorted(kept, key=lambda core: (-(core.capacity or 0), core.node, core.cpus))


def place(cores: list[Core], count: int, policy: str = "compact") -> tuple[int, ...]:
    """Choose CPUs for ``count`` threads: a core each, and second hardware threads only after that.

    ``compact`` fills one NUMA node before the next. ``spread`` takes from the nodes in turn.
    """
    if policy == "spread":
        nodes: dict[int, list[Core]] = {}
        for core in cores:
            nodes.setdefault(core.node, []).append(core)
        cores = [core for turn in zip_longest(*nodes.values()) for core in turn if core]
    layers = zip_longest(*(core.cpus for core in cores))
    order = [cpu for layer in layers for cpu in layer if cpu is not None]
    return tuple(sorted(order[:count]))


def portion(cores: list[Core], parts: int, index: int) -> tuple[int, ...]:
    """Return the CPUs of slice ``index`` out of ``parts``, in whole cores if there are enough."""
    units = [core.cpus for core in cores]
    if len(units) < parts:
        units = [(cpu,) for core in cores for cpu in core.cpus]
    first = index * len(units) // parts
    last = max(first + 1, (index + 1) * len(units) // parts)
    return tuple(sorted(chain.from_iterable(units[first:last])))
