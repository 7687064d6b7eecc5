"""More threads wanting a CPU than there are CPUs, and why."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator

from threadbench._doctor.finding import Finding, cap_line
from threadbench._doctor.observer import Observation, SchedulerSample
from threadbench._doctor.owners import OWN, UNKNOWN
from threadbench._machine.budget import BINDING_VARIABLES
from threadbench._runtimes.catalogue import runtime_of
from threadbench._runtimes.runtime import Sizing

_OVERLOAD = 1.2  # runnable threads for each CPU
_OVERLOAD_OF_A_QUEUE = 2.5  # a work queue's threads do not spin, and a library may have two sets


def _pools(moment: SchedulerSample) -> list[str]:
    return [owner for process in moment.processes for owner, _ in process if owner != OWN]


def _cause_of(moment: SchedulerSample, budget: int) -> str | None:
    """Return why more threads wanted a CPU than could have one in a sample, or None if all fit."""
    if moment.runnable <= _OVERLOAD * min(budget, moment.cpus or budget):
        return None
    pools = _pools(moment)
    is_a_queue = pools and all(runtime_of(pool).caller_waits for pool in pools)
    if is_a_queue and len(moment.processes) == 1:  # its callers only hand work over
        threads = sum(count for owner, count in moment.processes[0] if owner != OWN)
        if threads <= _OVERLOAD_OF_A_QUEUE * min(budget, moment.cpus or budget):
            return None
    if moment.cpus and moment.cpus < min(budget, moment.runnable):
        return "pinned"
    if not pools:  # the program's own workers queue harmlessly, unless there are very many
        return "too-many-workers" if moment.runnable > 3 * budget else None
    if len(moment.processes) > 1:
        return "pools-in-processes"
    if dict(moment.processes[0]).get(OWN, 0) > 1 and not is_a_queue:
        return "pools-in-threads"
    return "competing-pools" if len(pools) > 1 else "over-budget"


class _Oversubscription:
    """The oversubscribed samples that share one cause, with a method for each cause's finding."""

    def __init__(self, moments: Counter[SchedulerSample], seen: Observation) -> None:
        self._moments = moments
        self._seen = seen
        self._budget = seen.budget.count
        samples = moments.total()
        runnable = sum(moment.runnable * times for moment, times in moments.items()) / samples
        busy = Counter(pool for moment in moments.elements() for pool in set(_pools(moment)))
        self._pools = [pool for pool, times in busy.most_common() if times >= samples / 4]
        if UNKNOWN in self._pools:  # the owners could not be read, so every loaded pool is suspect
            self._pools = list(seen.pools)
        self._blas = [pool for pool in self._pools if runtime_of(pool).knob == "blas"]
        self._names = " and ".join(self._pools) or "thread"
        self._evidence = (
            f"in {samples / seen.moments.total():.0%} of samples, {runnable:.1f} threads on average"
            f" wanted the {self._budget} CPUs; {seen.involuntary_switches / seen.seconds:,.0f}"
            " involuntary switches a second"
        )

    def _cap(self, threads: int, pools: list[str]) -> str:
        return cap_line(threads, pools, self._seen.pools)

    def pinned(self) -> Finding:
        cpus = max(moment.cpus for moment in self._moments)
        title = f"Threads are pinned to {cpus} of the {self._budget} CPUs, and queue there"
        otherwise = "remove the program's own taskset or sched_setaffinity"
        binding = [name for name in (*BINDING_VARIABLES, "KMP_AFFINITY") if name in os.environ]
        if binding:
            return Finding("pinned", title, self._evidence, f"unset {' '.join(binding)}", otherwise)
        processes = max(len(moment.processes) for moment in self._moments)
        fix = self._cap(max(1, cpus // processes), self._pools or list(self._seen.pools))
        sized = f": {self._names} kept a size that is meant for more" if self._pools else ""
        return Finding("pinned", title + sized, self._evidence, fix, otherwise)

    def too_many_workers(self) -> Finding:
        return Finding(
            "too-many-workers",
            "The program runs far more workers than it has CPUs",
            self._evidence,
            f"export PYTHON_CPU_COUNT={self._budget}  # pools' default size, from Python 3.13",
            f"give its pool {self._budget} workers",
        )

    def pools_in_processes(self) -> Finding:
        sizes = Counter(len(moment.processes) for moment in self._moments.elements())
        processes = sizes.most_common(1)[0][0]
        return Finding(
            "pools-in-processes",
            f"{processes} processes run at once,"
            f" with {self._names} pools each sized for the whole machine",
            self._evidence,
            self._cap(1 if self._blas else max(1, self._budget // processes), self._pools),
            "Pool(initializer=tb.worker_init), or DataLoader(worker_init_fn=tb.worker_init)",
        )

    def pools_in_threads(self) -> Finding:
        # A scope cannot resize a session that is there already.
        is_fixed = any(runtime_of(pool).sizing is not Sizing.LIVE for pool in self._pools)
        return Finding(
            "pools-in-threads",
            f"Several of the program's threads call into {self._names},"
            " which runs threads of its own",
            self._evidence,
            self._cap(1, self._pools),
            "threadbench exec --threads 1 -- COMMAND"
            if is_fixed
            else "tb.parallel_map(function, items)",
        )

    def competing_pools(self) -> Finding:
        return Finding(
            "competing-pools",
            f"The {self._names} pools compete: one spins on the CPUs while the other works",
            self._evidence,
            self._cap(1, self._blas or self._pools[1:] or self._pools),
            "with tb.limit(blas=1): ..." if self._blas else None,
        )

    def over_budget(self) -> Finding:
        if len(self._pools) > 1:
            return self.competing_pools()
        source = self._seen.budget.source
        return Finding(
            "over-budget",
            f"The {self._names} pool has more threads than the budget, set by {source}",
            self._evidence,
            self._cap(self._budget, self._pools),
            f"threadbench exec --threads {self._budget} -- COMMAND",
        )


_FINDINGS = {
    "pinned": _Oversubscription.pinned,
    "too-many-workers": _Oversubscription.too_many_workers,
    "pools-in-processes": _Oversubscription.pools_in_processes,
    "pools-in-threads": _Oversubscription.pools_in_threads,
    "competing-pools": _Oversubscription.competing_pools,
    "over-budget": _Oversubscription.over_budget,
}


def check(seen: Observation) -> Iterator[Finding]:
    causes: dict[str, Counter[SchedulerSample]] = {}
    for moment, times in seen.moments.items():
        if cause := _cause_of(moment, seen.budget.count):
            causes.setdefault(cause, Counter())[moment] = times
    for cause, moments in sorted(causes.items(), key=lambda item: -item[1].total()):
        if seen.is_often(moments.total()):
            yield _FINDINGS[cause](_Oversubscription(moments, seen))
