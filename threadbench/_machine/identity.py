"""A machine's description, from a ``/sys`` and ``/proc`` tree: this machine's or a copied one."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._errors import InputError
from . import budget, cgroup, cpu_model, memory, sysfs, topology

_SIMD = re.compile(
    r"sse2|sse4_2|avx\w*|fma|f16c|amx_\w+|neon|asimd(dp|hp)?|sve2?|bf16|i8mm|vsx|altivec"
)
_HYPERVISORS = {
    "kvm": "KVM",
    "qemu": "KVM",
    "vmware": "VMware",
    "xen": "Xen",
    "microsoft": "Hyper-V",
}


@dataclass(frozen=True)
class Cache:
    """One level of cache."""

    name: str
    bytes: int | None  # of one instance
    instances: int | None


@dataclass(frozen=True)
class Gpu:
    """A GPU that torch sees."""

    name: str
    memory_bytes: int


@dataclass(frozen=True)
class Machine:
    """A computer's CPUs, memory and GPUs. A field that is None or empty is unknown."""

    model: str
    cpus: int
    cores: int | None
    sockets: int | None
    numa_nodes: int
    cpu_budget: int
    budget_source: str = "all online CPUs"
    architecture: str | None = None
    threads_per_core: int | None = None
    allowed_cpus: str | None = None  # a CPU list, as are the next three's values
    first_core: str | None = None  # its hardware threads, which show how siblings are numbered
    nodes: dict[str, str] = field(default_factory=dict)  # by NUMA node
    core_types: dict[str, str] = field(default_factory=dict)  # by capacity, if cores differ
    caches: tuple[Cache, ...] = ()
    simd: tuple[str, ...] = ()
    hypervisor: str | None = None
    memory_bytes: int | None = None
    memory_limit_bytes: int | None = None
    governor: str | None = None
    huge_pages: str | None = None
    gpus: tuple[Gpu, ...] = ()
    allowed_cores: int | None = None  # the cores that have an allowed CPU

    @property
    def usable_cores(self) -> int:
        """The number of threads that can each have a physical core, within the CPU budget.

        A quota limits CPU time, and does not reduce the cores that threads may run on.
        """
        cores = self.allowed_cores or self.cores or self.cpus // (self.threads_per_core or 1)
        return max(1, min(self.cpu_budget, cores))

    def likeness(self) -> dict[str, object]:
        """Return the fields that two machines must share for their timings to be comparable."""
        names = ("model", "cpus", "cores", "sockets", "numa_nodes", "cpu_budget")
        return {name: getattr(self, name) for name in names}

    def differences(self, other: Machine) -> list[str]:
        old = self.likeness()
        new = other.likeness()
        return [f"{name} was {old[name]}, is {new[name]}" for name in old if old[name] != new[name]]


def simd_flags(flags: str) -> tuple[str, ...]:
    return tuple(flag for flag in flags.split() if _SIMD.fullmatch(flag))


def parse_size(text: str) -> int | None:
    """Parse a size such as ``32K`` or ``1.5 MiB`` into bytes, or return None."""
    match = re.match(r"([0-9]{1,15}(?:[.,][0-9]+)?)\s*([KMG]?)", text)
    if not match:
        return None
    return round(float(match[1].replace(",", ".")) * (1 << 10 * " KMG".index(match[2] or " ")))


def huge_page_mode(root: Path = sysfs.ROOT) -> str | None:
    """Return the transparent huge page mode, if known: ``always``, ``madvise`` or ``never``."""
    match = re.search(r"\[(\w+)]", sysfs.read(root / "sys/kernel/mm/transparent_hugepage/enabled"))
    return match[1] if match else None


def _caches(root: Path, cores: Iterable[topology.Core]) -> tuple[Cache, ...]:
    sharers: dict[tuple[str, int | None], set[tuple[int, ...]]] = {}
    for core in cores:
        for index in topology.cpu_folder(root).glob(f"cpu{core.cpus[0]}/cache/index*"):
            kind = {"Data": "d", "Instruction": "i"}.get(sysfs.read(index / "type"), "")
            key = f"L{sysfs.read(index / 'level')}{kind}", parse_size(sysfs.read(index / "size"))
            cpus = sysfs.cpu_set(index, "shared_cpu_list", "shared_cpu_map")
            sharers.setdefault(key, set()).add(cpus or core.cpus)
    caches = (Cache(*key, len(instances)) for key, instances in sharers.items())
    return tuple(sorted(caches, key=lambda cache: cache.name))


def _hypervisor(root: Path, flags: str) -> str | None:
    if "hypervisor" not in flags.split() and not sysfs.read(root / "sys/hypervisor/type"):
        return None
    names = ("hypervisor/type", "class/dmi/id/sys_vendor", "class/dmi/id/product_name")
    clock = "devices/system/clocksource/clocksource0/available_clocksource"
    clues = " ".join(sysfs.read(root / "sys" / name) for name in (*names, clock)).lower()
    return next((name for clue, name in _HYPERVISORS.items() if clue in clues), "unidentified")


def _grouped(cores: Iterable[topology.Core], by: str) -> dict[str, str]:
    groups: dict[int, list[int]] = {}
    for core in cores:
        groups.setdefault(getattr(core, by) or 0, []).extend(core.cpus)
    return {str(key): sysfs.format_cpus(groups[key]) for key in sorted(groups)}


def _describe(root: Path, cores: tuple[topology.Core, ...], allowed: budget.Budget) -> Machine:
    cpuinfo = sysfs.read(root / "proc/cpuinfo")
    keys = sysfs.fields(cpuinfo)
    flags = keys.get("flags") or keys.get("Features") or ("altivec" if "altivec" in cpuinfo else "")
    nodes = _grouped(cores, "node")
    types = _grouped(cores, "capacity")
    first = topology.cpu_folder(root) / f"cpu{cores[0].cpus[0]}"
    # On big.LITTLE chips each cluster of like cores poses as a package.
    clusters = len(types) > 1 and len(nodes) == 1
    return Machine(
        model=cpu_model.from_kernel(cpuinfo),
        cpus=sum(len(core.cpus) for core in cores),
        cores=len(cores),
        sockets=1 if clusters else len({core.package for core in cores}),
        numa_nodes=len(nodes),
        cpu_budget=allowed.count,
        budget_source=allowed.source,
        threads_per_core=max(len(core.cpus) for core in cores),
        allowed_cpus=sysfs.format_cpus(allowed.cpus),
        allowed_cores=sum(not set(core.cpus).isdisjoint(allowed.cpus) for core in cores),
        first_core=sysfs.format_cpus(cores[0].cpus),
        nodes=nodes,
        core_types=types if len(types) > 1 else {},
        caches=_caches(root, cores),
        simd=simd_flags(flags),
        hypervisor=_hypervisor(root, flags),
        memory_bytes=memory.kilobytes(root / "proc/meminfo", "MemTotal"),
        memory_limit_bytes=min((limit for limit, _ in cgroup.memory(root)), default=None),
        governor=sysfs.read(first / "cpufreq/scaling_governor") or None,
        huge_pages=huge_page_mode(root),
    )


def local_machine() -> Machine:
    """Describe this machine, without its GPUs: only torch can say which GPUs it sees."""
    machine = _describe(sysfs.ROOT, topology.local_cores(), budget.cpu_budget())
    if machine.model == cpu_model.UNKNOWN:
        simd = machine.simd or simd_flags(" ".join(cpu_model.probed().get("flags", ())))
        machine = replace(machine, model=cpu_model.local(), simd=simd)
    if machine.memory_bytes is None:
        import psutil

        machine = replace(machine, memory_bytes=psutil.virtual_memory().total)
    return replace(machine, architecture=os.uname().machine)


def copied_machine(root: str | os.PathLike[str]) -> Machine:
    """The machine whose ``sys`` and ``proc`` folders were copied under ``root``."""
    root = Path(root)
    try:
        cores = topology.read_cores(root)
        if not cores:
            raise ValueError("it has no CPUs under sys/devices/system/cpu")
        online = tuple(sorted(cpu for core in cores for cpu in core.cpus))
        mask = sysfs.fields(sysfs.read(root / "proc/self/status")).get("Cpus_allowed_list", "")
        return _describe(root, cores, budget.read_budget(root, online, sysfs.parse_cpus(mask), {}))
    except (OSError, ValueError) as error:
        raise InputError(f"{root} is not a copy of a machine's /sys and /proc: {error}") from None
