"""Describing a machine and its software in words."""

from __future__ import annotations

import textwrap

from msgspec.structs import replace

from threadbench._machine.identity import Machine
from threadbench._records.schema import Document, Environment, Kernels
from threadbench._report import text

_WIDEST_FIRST = (
    "amx_tile",
    "avx512f",
    "avx2",
    "avx",
    "sve2",
    "sve",
    "asimd",
    "neon",
    "vsx",
    "altivec",
)


def shape(machine: Machine) -> str:
    parts = [text.plural(machine.cpus, "CPU")]
    if machine.cores and machine.cores != machine.cpus:
        parts.append(text.plural(machine.cores, "core"))
    if machine.sockets and machine.sockets > 1:
        parts.append(text.plural(machine.sockets, "socket"))
    if machine.numa_nodes > 1:
        parts.append(f"{machine.numa_nodes} NUMA nodes")
    return ", ".join(parts)


def _two_lines(environment: Environment) -> list[str]:
    machine = environment.machine
    hardware = [shape(machine), *[flag for flag in _WIDEST_FIRST if flag in machine.simd][:1]]
    if memory := min(filter(None, (machine.memory_bytes, machine.memory_limit_bytes)), default=0):
        hardware.append(text.size(memory))
    if machine.cpu_budget != machine.cpus:
        hardware.append(f"budget {machine.cpu_budget} by {machine.budget_source}")
    hardware += dict.fromkeys(gpu.name for gpu in machine.gpus)
    loaded = " ".join(each.library for each in environment.runtimes)
    software = [
        f"{name} {version}"
        for name, version in environment.software.items()
        if name == "python" or name in loaded
    ]
    if "torch" in loaded and environment.kernels and environment.kernels.variant:
        software.append(f"{environment.kernels.variant} kernels")
    threads = {each.knob: each.threads for each in environment.runtimes}
    stock = [f"{knob}={count}" for knob, count in threads.items()]
    stock += [f"{name}={value}" for name, value in environment.env.items()]
    second = ", ".join(software) + (f"; stock is {' '.join(stock)}" if stock else "")
    return [f"{machine.model}: {', '.join(hardware)}", second]


def apart(document: Document) -> dict[str, Document]:
    """Split a result by kind of machine, since rows from different kinds are never pooled."""
    kinds: dict[str, dict[str, Environment]] = {}
    for key, each in document.environments.items():
        kinds.setdefault(name(each.machine), {})[key] = each
    if (
        len(kinds) < 2 or document.kind == "compare"
    ):  # there each row has its own baseline beside it
        return {"": document}
    return {
        kind: replace(
            document, environments=own, rows=[r for r in document.rows if r.environment in own]
        )
        for kind, own in kinds.items()
    }


def name(machine: Machine) -> str:
    budget = [f"budget {machine.cpu_budget}"] if machine.cpu_budget != machine.cpus else []
    return ", ".join([machine.model, shape(machine), *budget])


def of(document: Document) -> list[str]:
    """Return two lines that describe each machine that a result was measured on."""
    distinct = dict.fromkeys(tuple(_two_lines(each)) for each in document.environments.values())
    hosts = sorted({each.host or "" for each in document.environments.values()})
    nodes = [f"Measured on {', '.join(hosts)}."] if document.asked.on and hosts else []
    return [line for lines in distinct for line in lines if line] + nodes


def _binary(size: int) -> str:
    return f"{size / 2**20:g} MiB" if size >= 2**20 else f"{size / 2**10:g} KiB"


def _cpu_map(machine: Machine) -> list[str]:
    lines = [f"node {node}: {cpus}" for node, cpus in machine.nodes.items()]
    width = max(map(len, lines), default=0)
    across = max(1, 76 // (width + 3))
    lines = [
        "   ".join(cell.ljust(width) for cell in lines[at : at + across])
        for at in range(0, len(lines), across)
    ]
    if (machine.threads_per_core or 1) > 1 and machine.first_core:
        lines.append(f"the first core's threads are CPUs {machine.first_core}")
    return lines + [f"capacity {capacity}: {cpus}" for capacity, cpus in machine.core_types.items()]


def _section(facts: dict[str, list[str | None]]) -> list[str]:
    kept = {name: [line for line in lines if line] for name, lines in facts.items()}
    return [
        text.printable(f"{'' if at else name:<11}{line}".rstrip())
        for name, lines in kept.items()
        for at, line in enumerate(lines)
    ]


def hardware_lines(machine: Machine) -> list[str]:
    counts = {
        "CPU": machine.cpus,
        "core": machine.cores,
        "socket": machine.sockets,
        "NUMA node": machine.numa_nodes,
    }
    layout = [text.plural(n, noun) if n else f"{noun}s unknown" for noun, n in counts.items()]
    if machine.threads_per_core:
        most = "up to " if (machine.cores or 0) * machine.threads_per_core > machine.cpus else ""
        layout.append(f"{most}{text.plural(machine.threads_per_core, 'thread')} a core")
    caches = [
        f"{cache.name} {_binary(cache.bytes)}" + (f" ×{cache.instances}" if cache.instances else "")
        for cache in machine.caches
        if cache.bytes
    ]
    memory = [text.size(machine.memory_bytes)] if machine.memory_bytes else []
    memory += (
        [f"cgroup limit {text.size(machine.memory_limit_bytes)}"]
        if machine.memory_limit_bytes
        else []
    )
    memory += [f"huge pages: {machine.huge_pages}"] if machine.huge_pages else []
    return _section(
        {
            "CPU": [machine.model + (f" ({machine.architecture})" if machine.architecture else "")],
            "Budget": [f"{text.plural(machine.cpu_budget, 'CPU')}, set by {machine.budget_source}"],
            "Layout": [", ".join(layout)],
            "CPU map": [*_cpu_map(machine)],
            "Caches": [", ".join(caches[at : at + 4]) for at in range(0, len(caches), 4)],
            "SIMD": [*textwrap.wrap(" ".join(machine.simd), 76)],
            "Hypervisor": [machine.hypervisor],
            "Memory": [", ".join(memory)],
            "Governor": [machine.governor],
        }
    )


def _kernel_lines(kernels: Kernels) -> list[str | None]:
    if kernels.variant:
        return [f"compiled, {kernels.variant}"]
    remedy = kernels.remedy and f"to get them: {kernels.remedy}"
    return [kernels.reason and f"none compiled, so torch stands in: {kernels.reason}", remedy]


def software_lines(environment: Environment) -> list[str]:
    runtimes: list[str | None] = []
    for each in environment.runtimes:
        threads = f"{each.knob}={each.threads}" + (
            f" of at most {each.maximum}" if each.maximum else ""
        )
        parts = [
            f"{each.library} {each.version or ''}".strip(),
            threads,
            each.kernel and f"{each.kernel} kernels",
        ]
        runtimes += [", ".join(filter(None, parts)), each.path and f"  {each.path}"]
    gpus: list[str | None] = [
        f"{gpu.name}, {text.size(gpu.memory_bytes)}" for gpu in environment.machine.gpus
    ]
    variables: list[str | None] = [f"{name}={value}" for name, value in environment.env.items()]
    return _section(
        {
            "Runtimes": runtimes or ["none installed"],
            "Kernels": _kernel_lines(environment.kernels or Kernels()),
            "Variables": variables or ["no thread variable is set"],
            "GPUs": gpus or ["none that torch sees"],
        }
    )
