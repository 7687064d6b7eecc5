"""The doctor's check for a program that its cgroup throttles for exceeding the CPU quota."""

from __future__ import annotations

from collections.abc import Iterator

from threadbench._doctor.finding import Finding, cap_line
from threadbench._doctor.observer import FEWEST_SAMPLES, Observation

_SMALLEST_SHARE = 0.1


def check(seen: Observation) -> Iterator[Finding]:
    if seen.throttled_share > _SMALLEST_SHARE and seen.throttled_periods >= FEWEST_SAMPLES:
        title = "The program's cgroup is stopped for exceeding its CPU quota"
        evidence = f"it used up its quota in {seen.throttled_periods} of {seen.periods} periods"
        yield Finding("throttled", title, evidence, cap_line(seen.budget.count, seen.pools))
