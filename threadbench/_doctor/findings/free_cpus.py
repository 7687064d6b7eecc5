"""The doctor's checks for thread counts that are too high or too low for the free CPUs."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator

from threadbench._doctor.finding import Finding, cap_line
from threadbench._doctor.observer import Observation
from threadbench._doctor.owners import OWN
from threadbench._runtimes.catalogue import runtime_of
from threadbench._runtimes.injection import OPENMP_COUNT
from threadbench._settings.catalogue import MATH_KNOBS
from threadbench._settings.values import export_line

_HELD_CPUS = 0.5  # other programs hold a core if they use this much of one
_NATIVE_SHARE = 0.5  # of the time, in code that has released the GIL and so may be parallel
_SHORTEST_SECONDS = 2.0
_COUNTS = (OPENMP_COUNT, "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def neighbour(seen: Observation) -> Iterator[Finding]:
    """Yield a finding if other programs hold CPUs that a spinning pool needs.

    Only a pool with barriers suffers more than the loss of the CPU time itself.
    """
    free = seen.allowed_cpus - seen.other_cpus
    pools: Counter[str] = Counter()
    samples = 0
    for moment, times in seen.moments.items():
        owners = {owner for process in moment.processes for owner, _ in process} - {OWN}
        spinning = {each for each in owners if runtime_of(each).spins({})}
        if spinning and moment.runnable > free + _HELD_CPUS:
            pools.update(dict.fromkeys(spinning, times))
            samples += times
    if seen.other_cpus >= _HELD_CPUS and seen.is_often(samples):
        names = [pool for pool, times in pools.most_common() if times >= samples / 4]
        yield Finding(
            "busy-neighbour",
            f"Another program holds CPUs that the {' and '.join(names)} threads need",
            f"other programs used {seen.other_cpus:.1f} of the {seen.allowed_cpus} CPUs, so in"
            f" {samples / seen.moments.total():.0%} of samples a thread had no CPU, and each"
            " parallel step waits for its slowest thread",
            cap_line(max(1, min(seen.budget.count, round(free))), names, seen.pools),
            "give each program its own CPUs with taskset",
        )


def _has_openmp(seen: Observation) -> bool:
    return any(runtime_of(each).knob in ("intra_op", "openmp") for each in seen.pools)


def _held_to_one(seen: Observation) -> list[str]:
    """Return the environment variables that limit the program's main thread pool to one thread.

    Other pools are ignored: of several that take turns, all but one should stay at one thread.
    """
    pools = [each for each in seen.pools if runtime_of(each).knob in MATH_KNOBS]
    names = _COUNTS[:2] if _has_openmp(seen) else _COUNTS if len(pools) == 1 else ()
    return [name for name in names if seen.variables.get(name, "").strip() == "1"]


def one_thread(seen: Observation) -> Iterator[Finding]:
    names = _held_to_one(seen)
    stacks = seen.stacks
    if not (names and stacks and stacks.native_seconds >= _SHORTEST_SECONDS):
        return
    widths = Counter(moment.runnable for moment in seen.moments.elements() if moment.runnable)
    busy = widths.most_common(1)[0][0] if widths else 0
    each = int(min(seen.budget.count, seen.allowed_cpus - seen.other_cpus + _HELD_CPUS)) // (
        busy or 1
    )
    is_serial = all(owner == OWN for m in seen.moments for own in m.processes for owner, _ in own)
    is_native = stacks.native_seconds >= _NATIVE_SHARE * stacks.sampled_seconds
    if not (busy and each > 1 and is_serial and is_native):
        return
    is_inherited = busy == 1 and all(name in os.environ for name in names)
    fix = (
        f"unset {' '.join(names)}" if is_inherited else export_line(dict.fromkeys(names, str(each)))
    )
    if _has_openmp(seen) and any(pool.startswith("openblas") for pool in seen.pools):
        fix += f"; export {_COUNTS[2]}=1"  # or it would follow, and spin against the other pool
    yield Finding(
        "one-thread",
        f"{' and '.join(f'{name}=1' for name in names)} leaves most of the CPUs idle",
        f"the program used {busy} of its {seen.budget.count} CPUs on an idle machine, and spent"
        f" {stacks.native_seconds / stacks.sampled_seconds:.0%} of its time in native code",
        fix,
    )
