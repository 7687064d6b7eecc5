"""A machine in words."""

from __future__ import annotations

from threadbench._machine.identity import Machine
from threadbench._records.schema import Environment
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


def two_lines(environment: Environment) -> list[str]:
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
    threads = {each.knob: each.threads for each in environment.runtimes}
    stock = [f"{knob}={count}" for knob, count in threads.items()]
    stock += [f"{name}={value}" for name, value in environment.env.items()]
    second = ", ".join(software) + (f"; stock is {' '.join(stock)}" if stock else "")
    return [f"{machine.model}: {', '.join(hardware)}", second]
