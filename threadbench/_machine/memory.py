"""How much memory is left, and how much a process has used at most."""

from __future__ import annotations

import contextlib
import ctypes
import resource
import sys
from pathlib import Path

from . import cgroup, procfs, sysfs

_HEADROOM_BYTES = 512 << 20, 16 << 30


def available() -> int:
    """Bytes that can still be taken without swapping or meeting a cgroup's limit."""
    import psutil

    return min([psutil.virtual_memory().available, *(left for _, left in cgroup.memory())])


def headroom() -> int:
    """Return the bytes of memory that measuring leaves to the rest of the machine or container.

    That is a tenth of the total, within bounds. It is never more than half of the free memory, so
    that small work can still be measured.
    """
    import psutil

    total = min([psutil.virtual_memory().total, *(limit for limit, _ in cgroup.memory())])
    least, most = _HEADROOM_BYTES
    return int(min(max(total // 10, least), most, available() // 2))


def resident() -> int:
    """Return this process's resident size in bytes, or 0 where there is no /proc."""
    fields = procfs.read("/proc/self/statm").split()
    return int(fields[1]) * resource.getpagesize() if fields else 0


def kilobytes(path: Path, key: str) -> int | None:
    """Return the value of a ``key: 123 kB`` line of a /proc file, in bytes."""
    words = sysfs.fields(sysfs.read(path)).get(key, "").split()
    return int(words[0]) * 1024 if words and words[0].isdecimal() else None


def peak_of(usage: resource.struct_rusage) -> int:
    """Return the peak resident size in bytes. macOS reports bytes, and other systems kilobytes."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def lifetime_peak() -> int:
    return peak_of(resource.getrusage(resource.RUSAGE_SELF))


def peak() -> int:
    """This process's largest resident size since ``reset_peak``."""
    return kilobytes(Path("/proc/self/status"), "VmHWM") or lifetime_peak()


def reset_peak() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def trim() -> None:
    """Give the heap's free pages back to the system, even where the heap is told to keep them."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
