"""The doctor's checks for compute kernels that are slower than this CPU allows."""

from __future__ import annotations

from collections.abc import Iterator

from threadbench._doctor.finding import Finding
from threadbench._machine.identity import Machine
from threadbench._records.schema import Environment
from threadbench._runtimes.catalogue import RUNTIMES

_WIDTHS = {"avx512f": 3, "avx2": 2, "avx": 1}

_WIDTH_NAMES = ("SSE", "AVX", "AVX2", "AVX-512")

# The kernel names that use no more than SSE, AVX and AVX2.
_NARROW = (
    "default generic compatible sse2 sse41 sse4_2 prescott core2 penryn dunnington nehalem atom"
    " barcelona opteron",
    "avx sandybridge bulldozer piledriver steamroller",
    "avx2 avx2_vnni avx2_e1 haswell excavator zen zen2 zen3",
)


def forced(env: dict[str, str], machine: Machine) -> Iterator[Finding]:
    widest = max((_WIDTHS.get(flag, 0) for flag in machine.simd), default=0)
    for name in (each for runtime in RUNTIMES for each in runtime.kernel_variables):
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


def missing(environment: Environment) -> Iterator[Finding]:
    if (kernels := environment.kernels) and kernels.reason and kernels.remedy:
        yield Finding(
            "no-kernels",
            "threadbench's compiled kernels are missing: conv=winograd is slower, and fuse is off",
            kernels.reason,
            kernels.remedy,
        )
