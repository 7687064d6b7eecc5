"""The doctor's check for CPU affinity that confines a whole process to one core."""

from __future__ import annotations

from collections.abc import Iterator

from threadbench._doctor.finding import Finding
from threadbench._machine.sysfs import format_cpus
from threadbench._records.schema import Environment


def check(environment: Environment, affinity: list[int] | None) -> Iterator[Finding]:
    machine = environment.machine
    names = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
    binding = [name for name in names if name in environment.env]
    one_core = machine.threads_per_core or 1
    if binding and affinity and len(affinity) <= one_core < machine.cpu_budget:
        yield Finding(
            "pinned",
            "Binding pins the main thread, and every thread and process it starts, to one core",
            f"with {', '.join(f'{n}={environment.env[n]}' for n in binding)},"
            " a process may use only"
            f" CPU {format_cpus(affinity)} once it has imported its libraries",
            f"unset {' '.join(binding)}",
        )
    elif machine.cpu_budget == 1 < machine.cpus and machine.budget_source.startswith("affinity"):
        yield Finding(
            "pinned",
            "Everything started from here is pinned to one CPU",
            f"the affinity mask is CPU {machine.allowed_cpus}, of {machine.cpus} online",
            f"taskset -cp {','.join(machine.nodes.values())} $$",
            "under a launcher: mpirun --bind-to none, or srun --cpus-per-task N",
        )
