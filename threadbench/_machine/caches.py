"""The cache that a kernel's blocks are sized for."""

from __future__ import annotations

from functools import cache

from . import sysfs, topology
from .identity import parse_size

_USUAL_BYTES = 1 << 20


@cache
def second_level_bytes() -> int:
    """The size of the first CPU's L2, or a usual one where the kernel does not give it."""
    for index in topology.cpu_folder(sysfs.ROOT).glob("cpu0/cache/index*"):
        if sysfs.number(index / "level") == 2:
            return parse_size(sysfs.read(index / "size")) or _USUAL_BYTES
    return _USUAL_BYTES
