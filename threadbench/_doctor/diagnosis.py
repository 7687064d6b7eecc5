"""All the checks, of a set-up and of a program that was watched."""

from __future__ import annotations

import os
from dataclasses import dataclass

from threadbench._doctor.finding import Finding
from threadbench._doctor.findings import (
    binding,
    data,
    free_cpus,
    kernels,
    locks,
    models,
    oversubscription,
    page_faults,
    pools,
    throttling,
    variables,
    waiting,
)
from threadbench._doctor.observer import FEWEST_SAMPLES, Observation
from threadbench._machine import procfs
from threadbench._records.schema import Environment
from threadbench._settings.knobs.model import Precision
from threadbench._settings.variables import relevant


def of_set_up(environment: Environment, affinity: list[int] | None) -> list[Finding]:
    """Return the findings about the machine's set-up, for which no program is run.

    ``affinity`` is that of a process that has imported the runtimes.
    """
    return [
        *variables.check(environment.env, [each.library for each in environment.runtimes]),
        *binding.check(environment, affinity),
        *pools.over_budget(environment),
        *kernels.forced(environment.env, environment.machine),
        *pools.spinning(environment),
        *kernels.missing(environment),
    ]


def _cpu_words() -> list[str]:
    """Return the words of the first entry in /proc/cpuinfo, which include the vendor and flags."""
    return procfs.read("/proc/cpuinfo").partition("\n\n")[0].split()


def _of_stacks(seen: Observation) -> list[Finding]:
    """Return the findings from the samples of the Python stacks.

    Half precision or denormal numbers explain slow layers, so with either, the findings about
    layers are left out.
    """
    if (stacks := seen.stacks) is None:
        return []
    flags = _cpu_words()
    causes = [*data.half_precision(stacks, flags), *data.denormals(stacks, "torch" in seen.pools)]
    if seen.torch_time and not causes:
        causes += models.check(seen.torch_time, "GenuineIntel" in flags)
    return [*data.varied_shapes(stacks), *data.small_parallel_calls(seen, stacks), *causes]


def of_program(seen: Observation) -> list[Finding]:
    crowds = list(oversubscription.check(seen))
    return [
        *waiting.after_fork(seen),
        *crowds,
        *(each for each in locks.check(seen) if all(each.fix != other.fix for other in crowds)),
        *throttling.check(seen),
        *waiting.spinning(seen),
        *free_cpus.one_thread(seen),
        *page_faults.check(seen),
        *variables.check(relevant(os.environ), seen.pools),
        *_of_stacks(seen),
        *(() if crowds else free_cpus.neighbour(seen)),
    ]


@dataclass(frozen=True)
class ProgramFacts:
    """What the doctor measured of a program. ``doctor --json`` prints these fields."""

    seconds: float
    cpu_seconds: float
    cpu_budget: int
    other_cpus: float  # the CPUs that other programs kept busy
    processes: int
    pools: list[str]
    mean_runnable: float
    involuntary_switches: int
    throttled_share: float | None
    page_faults: int
    fault_seconds: float
    too_short: bool  # to judge its threads
    torch_seconds: dict[str, float] | None  # by activity
    on_gpu: bool
    precision: str | None  # a line that suggests fewer bits
    tune: str  # the command that tunes this program


def facts(seen: Observation, tune_command: str) -> ProgramFacts:
    samples = seen.moments.total()
    runnable = sum(moment.runnable * times for moment, times in seen.moments.items())
    time = seen.torch_time
    return ProgramFacts(
        seconds=seen.seconds,
        cpu_seconds=seen.cpu_seconds,
        cpu_budget=seen.budget.count,
        other_cpus=seen.other_cpus,
        processes=seen.most_processes,
        pools=list(seen.pools),
        mean_runnable=runnable / (samples or 1),
        involuntary_switches=seen.involuntary_switches,
        throttled_share=seen.throttled_share,
        page_faults=seen.page_faults,
        fault_seconds=seen.fault_seconds,
        too_short=samples < FEWEST_SAMPLES,
        torch_seconds=time.seconds if time else None,
        on_gpu=bool(time and time.on_gpu),
        precision=Precision.hint(_cpu_words()) if time and not time.on_gpu else None,
        tune=tune_command,
    )
