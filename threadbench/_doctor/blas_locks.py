"""Threads that sleep on a lock inside OpenBLAS, which lets one large product run at a time."""

from __future__ import annotations

import os
import re
import struct

from threadbench._machine import procfs
from threadbench._runtimes.catalogue import pool_in, runtime_of

_FUTEX = {"x86_64": 202, "aarch64": 98, "riscv64": 98, "ppc64le": 221, "s390x": 238}
_FIRST_MAPPING = re.compile(r"^([0-9a-f]+)-\S+ \S+ 0+ \S+ \S+ +(/.*)$", re.MULTILINE)
_ELF_HEADER = struct.Struct("=32xQ14xHH")  # the segments' table: its place, entry size and length
_SEGMENT = struct.Struct("=I12xQ16xQ")  # its type, address and size in memory
_LOADED = 1


def _size_in_memory(path: str) -> int:
    """Return the size of an ELF library once loaded, or 0 if it cannot be read.

    A library's locks lie past the end of its file, where the process's maps do not name it.
    """
    try:
        with open(path, "rb") as file:
            place, size, count = _ELF_HEADER.unpack(file.read(_ELF_HEADER.size))
            table = os.pread(file.fileno(), size * count, place)
        segments = [_SEGMENT.unpack_from(table, at * size) for at in range(count)]
    except (OSError, struct.error):
        return 0
    return max((start + size for kind, start, size in segments if kind == _LOADED), default=0)


class BlasLocks:
    """A snapshot of the address range of each copy of OpenBLAS in a process."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._extents = [
            (range(int(start, 16), int(start, 16) + _size_in_memory(path)), name)
            for start, path in _FIRST_MAPPING.findall(procfs.read(f"/proc/{pid}/maps"))
            if (name := pool_in(path)) and runtime_of(name).name == "openblas"
        ]

    def awaited_by(self, thread: int) -> str | None:
        """Return the pool on whose lock a sleeping thread waits, if any."""
        call = procfs.read(f"/proc/{self._pid}/task/{thread}/syscall").split() if self else []
        if len(call) < 2 or call[0] != str(_FUTEX.get(os.uname().machine)):
            return None
        return next((name for extent, name in self._extents if int(call[1], 16) in extent), None)

    def __bool__(self) -> bool:
        return bool(self._extents)
