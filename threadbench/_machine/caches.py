"""The size of the L2 cache, for which the compiled kernels size their blocks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection
from functools import cache
from pathlib import Path

from . import sysfs, topology
from .identity import parse_size

_USUAL_BYTES = 1 << 20


def second_level_share(root: Path, allowed: Collection[int]) -> int:
    """Return the fewest bytes of L2 that an allowed CPU has to itself, or a usual size if unknown.

    A cluster of cores shares one L2 evenly. Hardware threads of one core are not counted, since
    torch runs one thread on each core unless it is told otherwise.
    """
    shares, seen = [], set[int]()
    for cpu in allowed:
        folder = topology.cpu_folder(root) / f"cpu{cpu}"
        indices = () if cpu in seen else folder.glob("cache/index*")
        for index in (each for each in indices if sysfs.number(each / "level") == 2):
            with contextlib.suppress(ValueError):
                users = sysfs.cpu_set(index, "shared_cpu_list", "shared_cpu_map")
                threads = sysfs.cpu_set(
                    folder / "topology", "thread_siblings_list", "thread_siblings"
                )
                cores = max(1, len(users) // max(1, len(threads)))
                shares.append((parse_size(sysfs.read(index / "size")) or _USUAL_BYTES) // cores)
                seen.update(users)
    return min(shares, default=_USUAL_BYTES)


@cache
def second_level_bytes() -> int:
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return second_level_share(sysfs.ROOT, allowed)
