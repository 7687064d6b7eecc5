"""The doctor's reading of what a watched program did."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from threadbench._measure.observer import UNKNOWN, Moment, Observation
from threadbench._measure.procfs import OWN
from threadbench._records.finding import Finding
from threadbench._settings.advice import export_line
from threadbench._settings.settings import Settings
from threadbench._settings.variables import relevant, startup_variables
from threadbench._studies import doctor_variables
from threadbench._studies.doctor_variables import cap_line

# A cause is named once it shows this often. Pools spin briefly as they load, which is no trouble.
_FEWEST_SAMPLES = 6
_SMALLEST_SHARE = 0.15
_OVERLOAD = 1.2  # runnable threads for each CPU
_FAULT_SHARE = 0.1  # of the run's time
_THROTTLED_SHARE = 0.1


def _pools(moment: Moment) -> list[str]:
    return [owner for process in moment.processes for owner, _ in process if owner != OWN]


def _cause_of(moment: Moment, budget: int) -> str | None:
    """Why more threads wanted a CPU than could have one, if they did."""
    if moment.runnable <= _OVERLOAD * min(budget, moment.cpus or budget):
        return None
    if moment.cpus and moment.cpus < min(budget, moment.runnable):
        return "pinned"
    pools = _pools(moment)
    if not pools:  # the program's own workers queue harmlessly, unless there are very many
        return "too-many-workers" if moment.runnable > 3 * budget else None
    if len(moment.processes) > 1:
        return "pools-in-processes"
    if dict(moment.processes[0]).get(OWN, 0) > 1:
        return "pools-in-threads"
    return "competing-pools" if len(pools) > 1 else "over-budget"


def _thread_finding(cause: str, moments: Counter[Moment], seen: Observation) -> Finding:
    budget, samples = seen.budget.count, moments.total()
    runnable = sum(moment.runnable * times for moment, times in moments.items()) / samples
    busy = Counter(pool for moment in moments.elements() for pool in set(_pools(moment)))
    pools = [pool for pool, times in busy.most_common() if times >= samples / 4]
    if UNKNOWN in pools:  # the threads' owners could not be read, so every loaded pool is suspect
        pools = list(seen.pools)
    blas = [pool for pool in pools if pool.startswith(("openblas", "mkl", "blis"))]
    names = " and ".join(pools) or "thread"
    evidence = (
        f"in {samples / seen.moments.total():.0%} of samples, {runnable:.1f} threads on average"
        f" wanted the {budget} CPUs; {seen.involuntary_switches / seen.seconds:,.0f} involuntary"
        " switches a second"
    )
    if cause == "pinned":
        cpus = max(moment.cpus for moment in moments)
        fix = "unset OMP_PROC_BIND OMP_PLACES GOMP_CPU_AFFINITY KMP_AFFINITY"
        title = f"Threads are pinned to {cpus} of the {budget} CPUs, and queue there"
        return Finding(
            cause, title, evidence, fix, "remove the program's own taskset or sched_setaffinity"
        )
    if cause == "too-many-workers":
        fix = f"export PYTHON_CPU_COUNT={budget}  # pools' default size, from Python 3.13"
        return Finding(
            cause,
            "The program runs far more workers than it has CPUs",
            evidence,
            fix,
            f"give its pool {budget} workers",
        )
    if cause == "pools-in-processes":
        processes = max(len(moment.processes) for moment in moments)
        title = (
            f"{processes} processes run at once,"
            f" with {names} pools each sized for the whole machine"
        )
        code = "Pool(initializer=tb.worker_init), or DataLoader(worker_init_fn=tb.worker_init)"
        return Finding(
            cause,
            title,
            evidence,
            cap_line(1 if blas else max(1, budget // processes), blas or pools),
            code,
        )
    if cause == "pools-in-threads":
        title = f"Several of the program's threads call into {names}, which runs threads of its own"
        return Finding(
            cause, title, evidence, cap_line(1, blas or pools), "tb.parallel_map(function, items)"
        )
    if cause == "competing-pools" or len(pools) > 1:
        title = f"The {names} pools compete: one spins on the CPUs while the other works"
        return Finding(
            "competing-pools",
            title,
            evidence,
            cap_line(1, blas or pools[1:]),
            "with tb.limit(blas=1): ..." if blas else None,
        )
    title = f"The {names} pool has more threads than the budget, set by {seen.budget.source}"
    return Finding(cause, title, evidence, cap_line(budget, pools), f"with tb.limit({budget}): ...")


def _threads(seen: Observation) -> Iterator[Finding]:
    causes: dict[str, Counter[Moment]] = {}
    for moment, times in seen.moments.items():
        if cause := _cause_of(moment, seen.budget.count):
            causes.setdefault(cause, Counter())[moment] = times
    enough = max(_FEWEST_SAMPLES, _SMALLEST_SHARE * seen.moments.total())
    for cause, moments in sorted(causes.items(), key=lambda item: -item[1].total()):
        if moments.total() >= enough:
            yield _thread_finding(cause, moments, seen)


def _throttled_share(seen: Observation) -> float:
    return seen.throttled_periods / seen.periods if seen.periods else 0.0


def check(seen: Observation) -> list[Finding]:
    found = list(_threads(seen))
    if _throttled_share(seen) > _THROTTLED_SHARE and seen.throttled_periods >= _FEWEST_SAMPLES:
        evidence = f"it used up its quota in {seen.throttled_periods} of {seen.periods} periods"
        fix = cap_line(seen.budget.count, seen.pools)
        found.append(
            Finding(
                "throttled",
                "The program's cgroup is stopped for exceeding its CPU quota",
                evidence,
                fix,
            )
        )
    if seen.fault_seconds > max(0.1, _FAULT_SHARE * seen.seconds):
        evidence = (
            f"{seen.repeated_faults:,} page faults beyond those that its peak size needs: about"
            f" {seen.fault_seconds:.1f} s of CPU time in a run of {seen.seconds:.1f} s"
        )
        fix = export_line(startup_variables(Settings(heap="keep"), {}))
        found.append(
            Finding(
                "page-faults",
                "Freed memory goes back to the system and is faulted in again",
                evidence,
                fix,
            )
        )
    return found + doctor_variables.check(relevant(os.environ), seen.pools)


def facts(seen: Observation) -> dict[str, Any]:
    samples = seen.moments.total()
    return {
        "seconds": seen.seconds,
        "cpu_seconds": seen.cpu_seconds,
        "cpu_budget": seen.budget.count,
        "processes": seen.most_processes,
        "pools": list(seen.pools),
        "mean_runnable": sum(m.runnable * times for m, times in seen.moments.items())
        / (samples or 1),
        "involuntary_switches": seen.involuntary_switches,
        "throttled_share": _throttled_share(seen),
        "page_faults": seen.page_faults,
        "fault_seconds": seen.fault_seconds,
        "too_short": samples < _FEWEST_SAMPLES,
    }
