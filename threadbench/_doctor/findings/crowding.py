"""More threads wanting a CPU than there are CPUs, and why."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from threadbench._doctor.finding import Finding, cap_line
from threadbench._doctor.observer import FEWEST_SAMPLES, UNKNOWN, Moment, Observation
from threadbench._doctor.owners import OWN
from threadbench._runtimes.catalogue import runtime_of

_SMALLEST_SHARE = 0.15

_OVERLOAD = 1.2  # runnable threads for each CPU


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
    budget = seen.budget.count
    samples = moments.total()
    runnable = sum(moment.runnable * times for moment, times in moments.items()) / samples
    busy = Counter(pool for moment in moments.elements() for pool in set(_pools(moment)))
    pools = [pool for pool, times in busy.most_common() if times >= samples / 4]
    if UNKNOWN in pools:  # the threads' owners could not be read, so every loaded pool is suspect
        pools = list(seen.pools)
    blas = [pool for pool in pools if runtime_of(pool).knob == "blas"]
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


def check(seen: Observation) -> Iterator[Finding]:
    causes: dict[str, Counter[Moment]] = {}
    for moment, times in seen.moments.items():
        if cause := _cause_of(moment, seen.budget.count):
            causes.setdefault(cause, Counter())[moment] = times
    enough = max(FEWEST_SAMPLES, _SMALLEST_SHARE * seen.moments.total())
    for cause, moments in sorted(causes.items(), key=lambda item: -item[1].total()):
        if moments.total() >= enough:
            yield _thread_finding(cause, moments, seen)
