"""The CPU budget: how many CPUs this process may really use, and what sets that."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from . import cgroup, sysfs, topology

BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")


@dataclass(frozen=True)
class Budget:
    """How many CPUs this process may use, and which limit, such as a quota, sets that number."""

    count: int
    source: str
    cpus: tuple[int, ...]  # where threads may run; under a quota there are more than ``count``


def on_this_node(name: str, environ: Mapping[str, str]) -> int | None:
    """Return this node's number from a Slurm variable with one for each node, such as 24(x2),8."""
    node = environ.get("SLURM_NODEID", "")
    index = int(node) if node.isdecimal() else 0
    for count, times in re.findall(r"([1-9][0-9]*)(?:\(x([0-9]+)\))?", environ.get(name, "")):
        index -= int(times or 1)
        if index < 0:
            return int(count)
    return None


def _slurm(environ: Mapping[str, str]) -> tuple[int, str] | None:
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        if re.fullmatch(r"[1-9][0-9]{0,5}", environ.get(name, "")):
            return int(environ[name]), f"Slurm ({name})"
    name = "SLURM_JOB_CPUS_PER_NODE"
    count = on_this_node(name, environ)
    return (count, f"Slurm ({name})") if count else None


def read_budget(
    root: Path, online: tuple[int, ...], affinity: tuple[int, ...], environ: Mapping[str, str]
) -> Budget:
    """Return the tightest of the limits from online CPUs, cpuset, affinity, CPU quota and Slurm.

    A fractional quota is rounded down, since more threads would be throttled.
    """
    limits = [(len(online), "all online CPUs")]
    cpus = online
    for name, mask in (("cpuset", cgroup.cpuset(root)), ("affinity", affinity)):
        if within := tuple(sorted(set(cpus) & set(mask))):
            cpus = within
            limits.append((len(cpus), f"{name} ({sysfs.format_cpus(cpus)})"))
    if quota := cgroup.cpu_quota(root):
        limits.append((max(1, int(quota)), f"cgroup quota ({quota:g} CPUs)"))
    if slurm := _slurm(environ):
        limits.append(slurm)
    return Budget(*min(limits, key=lambda limit: limit[0]), cpus)


def _openmp_places() -> set[int]:
    """Return the CPUs of OpenMP's places, which are those that the process had before binding.

    OpenMP binds the main thread to one place as it loads, but remembers the mask that it found.
    """
    process = ctypes.CDLL(None)
    cpus: set[int] = set()
    if hasattr(process, "omp_get_num_places"):
        for place in range(process.omp_get_num_places()):
            ids = (ctypes.c_int * process.omp_get_place_num_procs(place))()
            process.omp_get_place_proc_ids(place, ids)
            cpus.update(ids)
    return cpus


def allowed_cpus() -> tuple[int, ...]:
    if not hasattr(os, "sched_getaffinity"):
        return tuple(range(os.cpu_count() or 1))
    cpus = os.sched_getaffinity(0)
    if any(name in os.environ for name in BINDING_VARIABLES):
        cpus |= _openmp_places()
    return tuple(sorted(cpus))


@lru_cache(maxsize=32)
def _budget_on(allowed: tuple[int, ...], *slurm: tuple[str, str]) -> Budget:
    online = {cpu for core in topology.local_cores() for cpu in core.cpus} | set(allowed)
    return read_budget(sysfs.ROOT, tuple(sorted(online)), allowed, dict(slurm))


def cpu_budget(allowed: tuple[int, ...] | None = None) -> Budget:
    """This process's budget, or what it would be with the affinity mask ``allowed``."""
    names = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE", "SLURM_NODEID")
    slurm = ((name, os.environ.get(name, "")) for name in names)
    return _budget_on(allowed or allowed_cpus(), *slurm)


def available_parallelism() -> int:
    """Return the CPU count as Rust's function of this name does.

    It obeys affinity and a quota, but not Slurm.
    """
    return _budget_on(allowed_cpus()).count
