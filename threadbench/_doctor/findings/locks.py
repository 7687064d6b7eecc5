"""The doctor's check for threads that wait for each other on a lock inside OpenBLAS."""

from __future__ import annotations

from collections.abc import Iterator

from threadbench._doctor.finding import Finding, cap_line
from threadbench._doctor.observer import Observation


def check(seen: Observation) -> Iterator[Finding]:
    for pool, samples in seen.locked_out.items():
        if seen.is_often(samples):
            yield Finding(
                "pools-in-threads",
                f"The program's threads take turns in {pool}, asleep on its lock meanwhile",
                f"in {samples / seen.moments.total():.0%} of samples, a thread waited there;"
                " with one thread for each call, the calls run side by side",
                cap_line(1, [pool]),
                "tb.parallel_map(function, items)",
            )
