"""The doctor's checks for OpenMP hanging after a fork, and for idle threads that spin."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from threadbench._doctor.finding import COMMAND, Finding, injection_line
from threadbench._doctor.observer import Observation
from threadbench._settings.catalogue import KNOBS

_SPINNING_SHARE = 0.3  # of the samples


def after_fork(seen: Observation) -> Iterator[Finding]:
    if seen.hung_forks:
        yield Finding(
            "fork-hang",
            "A forked process hangs: it waits for OpenMP threads that the fork did not copy",
            f"process {min(seen.hung_forks)} was forked after its parent had run parallel work, and"
            f" slept inside GNU OpenMP for {max(seen.hung_forks.values()):.1f} s with no other"
            " thread at work",
            f"threadbench exec --threads auto -- {COMMAND}",
            "run the model for the first time after the fork, or start workers with spawn",
        )


def spinning(seen: Observation) -> Iterator[Finding]:
    by_pool = Counter(pool for pools in seen.idle_spins.elements() for pool in pools)
    samples = seen.idle_spins.total()
    if seen.is_often(samples) and samples >= _SPINNING_SHARE * seen.moments.total():
        pools = [pool for pool, times in by_pool.most_common() if times >= samples / 4]
        wait = KNOBS["wait"]
        injected = {wait.name: "sleep"} if wait.needs_code(pools) else {}
        yield Finding(
            "idle-spinning",
            f"The {' and '.join(pools)} threads spin on the CPUs while the program is idle",
            f"in {samples / seen.moments.total():.0%} of samples they ran while all of the"
            " program's own threads were asleep",
            injection_line(wait.variables("sleep", {}), injected),
        )
