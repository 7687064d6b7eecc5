"""The doctor's checks for half precision, denormals, varying shapes and short joblib calls."""

from __future__ import annotations

import timeit
from collections.abc import Collection, Iterator

from threadbench._doctor.finding import COMMAND, Finding, cap_line
from threadbench._doctor.observer import Observation
from threadbench._doctor.stack_samples import StackSamples
from threadbench._launch.symptoms import DENORMAL, PARALLEL
from threadbench._report import text

_LARGE_SHARE = 0.25  # of the sampled time
_SHORTEST_SECONDS = 0.5
_HALF_INSTRUCTIONS = {
    "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
    "float16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}
_SLOW_DENORMALS = 3.0  # times the cost of a product of normal numbers
_MANY_SHAPES = 15
_LARGE_GROWTH = 50e6
_SHORT_CALL = 0.05  # a longer parallel call that leaves the CPUs idle is probably waiting for input
_FEWEST_CALLS = 20
_IDLE_CPUS = 0.7
_EXIT_SECONDS = 0.5  # of CPU time, which a process uses after its last sample


def _share(stacks: StackSamples, symptom: str) -> float:
    """Return the share of the time in which a symptom showed, or 0 if that share is small."""
    seconds = stacks.symptoms.get(symptom, 0.0)
    is_large = seconds >= max(_SHORTEST_SECONDS, _LARGE_SHARE * stacks.sampled_seconds)
    return seconds / stacks.sampled_seconds if is_large else 0.0


def half_precision(stacks: StackSamples, cpu_flags: Collection[str]) -> Iterator[Finding]:
    for name, instructions in _HALF_INSTRUCTIONS.items():
        if (share := _share(stacks, name)) and not instructions.intersection(cpu_flags):
            yield Finding(
                "half-precision",
                f"The model computes in {name}, for which this CPU has no instructions",
                f"{share:.0%} of the time is in {name} layers with many rows, which torch then"
                " computes more slowly than float32 ones",
                "# in the program: model.float(), and float32 inputs",
                f"keep the weights in {name}, with: threadbench tune -- {COMMAND}",
            )


def _denormal_slowdown() -> float:
    """Measure how many times longer this CPU takes to multiply denormal numbers."""
    import numpy as np

    def seconds(value: float) -> float:
        numbers = np.full(4096, value, np.float32)
        return min(timeit.repeat(lambda: numbers * np.float32(0.75), number=5, repeat=5))

    with np.errstate(under="ignore"):
        return seconds(1e-40) / seconds(1.0)


def denormals(stacks: StackSamples, has_torch: bool) -> Iterator[Finding]:
    if (share := _share(stacks, DENORMAL)) and (ratio := _denormal_slowdown()) > _SLOW_DENORMALS:
        zeroing = "x[abs(x) < numpy.finfo(x.dtype).tiny] = 0"
        flushing = "torch.set_flush_denormal(True), before any other call of torch"
        yield Finding(
            "denormals",
            "The program computes on denormal numbers, which this CPU is slow at",
            f"its operands held denormal numbers in {share:.0%} of the time, and multiplying those"
            f" takes {ratio:.0f} times as long here. The fix turns them into zeros",
            f"# in the program: {flushing if has_torch else zeroing}",
        )


def varied_shapes(stacks: StackSamples) -> Iterator[Finding]:
    if stacks.shapes >= _MANY_SHAPES and stacks.grown_bytes >= _LARGE_GROWTH:
        yield Finding(
            "varied-shapes",
            "Memory grows as the inputs' shapes vary, because oneDNN caches a kernel for each",
            f"one convolution met {stacks.shapes} shapes or more, while the process grew by"
            f" {text.size(stacks.grown_bytes)}",
            # With small caches alone, malloc would return each block and fault it in again.
            "export ONEDNN_PRIMITIVE_CACHE_CAPACITY=8 LRU_CACHE_CAPACITY=8"
            f" MALLOC_TRIM_THRESHOLD_={256 << 20} MALLOC_MMAP_THRESHOLD_={32 << 20}",
            "pad the inputs to a few fixed sizes",
        )


def small_parallel_calls(seen: Observation, stacks: StackSamples) -> Iterator[Finding]:
    """Yield a finding if short joblib calls keep less than one CPU busy.

    Such calls would be quicker without workers.
    """
    share, calls = _share(stacks, PARALLEL), stacks.parallel_calls
    are_short = share and calls >= _FEWEST_CALLS and stacks.symptoms[PARALLEL] < _SHORT_CALL * calls
    in_workers = max(0.0, seen.cpu_seconds - stacks.cpu_seconds - _EXIT_SECONDS)
    cpus = (stacks.parallel_cpu_seconds + in_workers) / stacks.symptoms.get(PARALLEL, 1.0)
    if are_short and cpus < _IDLE_CPUS:
        yield Finding(
            "small-parallel-calls",
            "Each joblib call costs more than its work: n_jobs is too high for so little data",
            f"{share:.0%} of the time is in {calls} or more short parallel calls, which kept"
            f" only {cpus:.1f} CPUs busy",
            cap_line(1, ["joblib"]),
            "model.set_params(n_jobs=1), since the variable acts only where n_jobs is -1",
        )
