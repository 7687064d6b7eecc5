"""The doctor's checks for thread pools that exceed the CPU budget, alone or together."""

from __future__ import annotations

from collections.abc import Iterator

from threadbench._doctor.finding import Finding, cap_line
from threadbench._records.schema import Environment
from threadbench._report.text import plural
from threadbench._runtimes.catalogue import runtime_of
from threadbench._settings.catalogue import MATH_KNOBS


def over_budget(environment: Environment) -> Iterator[Finding]:
    machine = environment.machine
    inner = (each for each in environment.runtimes if not runtime_of(each.library).is_outer)
    if over := [each for each in inner if each.threads > machine.cpu_budget]:
        counts = ", ".join(f"{each.library} starts {each.threads} threads" for each in over)
        yield Finding(
            "over-budget",
            "Pools start more threads than the CPU budget",
            f"{counts}; the budget is {machine.cpu_budget}, set by {machine.budget_source}",
            cap_line(machine.cpu_budget, [each.library for each in over]),
            f"with tb.limit({machine.cpu_budget}): ...",
        )


def spinning(environment: Environment) -> Iterator[Finding]:
    env = environment.env
    budget = environment.machine.cpu_budget
    pools = [
        pool
        for pool in environment.runtimes
        if pool.threads > 1 and pool.knob in MATH_KNOBS and runtime_of(pool.library).spins(env)
    ]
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
