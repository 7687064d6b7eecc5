"""The doctor's checks of a set-up, with no program running."""

from __future__ import annotations

from collections.abc import Iterator

from threadbench._machine.identity import Machine
from threadbench._machine.sysfs import format_cpus
from threadbench._records.finding import Finding
from threadbench._records.schema import Environment
from threadbench._report.text import plural
from threadbench._studies import doctor_variables
from threadbench._studies.doctor_variables import cap_line

_WIDTHS = {"avx512f": 3, "avx2": 2, "avx": 1}
_WIDTH_NAMES = ("SSE", "AVX", "AVX2", "AVX-512")
_FORCING = (
    "OPENBLAS_CORETYPE",
    "BLIS_ARCH_TYPE",
    "MKL_ENABLE_INSTRUCTIONS",
    "MKL_CBWR",
    "ATEN_CPU_CAPABILITY",
    "ONEDNN_MAX_CPU_ISA",
    "DNNL_MAX_CPU_ISA",
)
# The kernel names that use no more than SSE, AVX and AVX2.
_NARROW = (
    "default generic compatible sse2 sse41 sse4_2 prescott core2 penryn dunnington nehalem atom"
    " barcelona opteron",
    "avx sandybridge bulldozer piledriver steamroller",
    "avx2 avx2_vnni avx2_e1 haswell excavator zen zen2 zen3",
)


def _over_budget(environment: Environment) -> Iterator[Finding]:
    machine = environment.machine
    if over := [each for each in environment.runtimes if each.threads > machine.cpu_budget]:
        counts = ", ".join(f"{each.library} starts {each.threads} threads" for each in over)
        yield Finding(
            "over-budget",
            "Pools start more threads than the CPU budget",
            f"{counts}; the budget is {machine.cpu_budget}, set by {machine.budget_source}",
            cap_line(machine.cpu_budget, [each.library for each in over]),
            f"with tb.limit({machine.cpu_budget}): ...",
        )


def _spinning(environment: Environment) -> Iterator[Finding]:
    env, budget = environment.env, environment.machine.cpu_budget
    quiet = {
        "blas": (doctor_variables.number(env, "OPENBLAS_THREAD_TIMEOUT") or 30) < 15,
        "numba": True,  # it starts no thread until a parallel loop runs
    }
    passive = (
        env.get("OMP_WAIT_POLICY", "").lower() == "passive" or env.get("GOMP_SPINCOUNT") == "0"
    )
    pools = [e for e in environment.runtimes if e.threads > 1 and not quiet.get(e.knob, passive)]
    threads = 1 + sum(pool.threads - 1 for pool in pools)  # the calling thread is in each pool
    if len(pools) > 1 and threads > budget:
        blas = [pool.library for pool in pools if pool.knob == "blas"]
        yield Finding(
            "competing-pools",
            "Several pools spin while idle, which slows a program that uses them in turn",
            f"{', '.join(pool.library for pool in pools)} have {threads} threads among them,"
            f" on {plural(budget, 'CPU')}",
            cap_line(1, blas or [pools[-1].library]),
            "check whether your program suffers: threadbench doctor -- python train.py",
        )


def _forced_kernels(env: dict[str, str], machine: Machine) -> Iterator[Finding]:
    widest = max((_WIDTHS.get(flag, 0) for flag in machine.simd), default=0)
    for name in _FORCING:
        value = env.get(name, "").partition(",")[0].strip().lower()
        for width, names in enumerate(_NARROW[:widest]):
            if value in names.split():
                evidence = (
                    f"{name}={env[name]} uses {_WIDTH_NAMES[width]} at most,"
                    f" and this CPU has {_WIDTH_NAMES[widest]}"
                )
                yield Finding(
                    "forced-kernel",
                    "A forced kernel leaves vector units idle",
                    evidence,
                    f"unset {name}",
                )


def _binding(environment: Environment, affinity: list[int] | None) -> Iterator[Finding]:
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


def _missing_kernels(environment: Environment) -> Iterator[Finding]:
    if (kernels := environment.kernels) and kernels.reason and kernels.remedy:
        yield Finding(
            "no-kernels",
            "threadbench's compiled kernels are missing: conv=winograd is slower, and fuse is off",
            kernels.reason,
            kernels.remedy,
        )


def check(environment: Environment, affinity: list[int] | None) -> list[Finding]:
    """``affinity`` is that of a process that has imported the runtimes."""
    return [
        *doctor_variables.check(environment.env, [each.library for each in environment.runtimes]),
        *_binding(environment, affinity),
        *_over_budget(environment),
        *_forced_kernels(environment.env, environment.machine),
        *_spinning(environment),
        *_missing_kernels(environment),
    ]
