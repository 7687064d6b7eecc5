"""Waiting for idle pool threads to stop spinning, before timing something else."""

from __future__ import annotations

import time

LONGEST_SPIN = 0.25  # OpenBLAS spins for about 0.1 s after its last call
_LOOK_SECONDS = 0.005


def let_pools_rest() -> None:
    end = time.monotonic() + LONGEST_SPIN
    while time.monotonic() < end:
        used = time.process_time()
        time.sleep(_LOOK_SECONDS)
        if time.process_time() - used < _LOOK_SECONDS / 5:
            return
