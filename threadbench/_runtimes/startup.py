"""Reading start-up knobs back from how the process behaves, never from its variables."""

from __future__ import annotations

import ctypes
import re
import sys
from pathlib import Path
from typing import Any

from threadbench._machine import identity, sysfs
from threadbench._runtimes import native, registry

_PROBE_BYTES = 64 << 20  # above any threshold at which glibc stops using mmap by itself
_SPINS_FOR_EVER = 10**10


class _MallocInfo(ctypes.Structure):
    """glibc's mallinfo2: ten sizes, of which the heap's and that of mapped blocks are wanted."""

    _fields_ = (
        ("arena", ctypes.c_size_t),
        ("counts", ctypes.c_size_t * 3),
        ("hblkhd", ctypes.c_size_t),
        ("rest", ctypes.c_size_t * 5),
    )


def allocator() -> str:
    maps = sysfs.read(Path("/proc/self/maps"))
    return next((name for name in ("jemalloc", "tcmalloc") if f"/lib{name}" in maps), "system")


def heap() -> str | None:
    """Whether malloc holds on to a large block once it is freed. The block is never touched."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "mallinfo2") or allocator() != "system":
        return None
    libc.mallinfo2.restype, libc.malloc.restype = _MallocInfo, ctypes.c_void_p
    block = libc.malloc(ctypes.c_size_t(_PROBE_BYTES))
    holding = libc.mallinfo2()
    libc.free(ctypes.c_void_p(block))
    after = libc.mallinfo2()
    kept = after.arena + after.hblkhd >= holding.arena + holding.hblkhd
    return "keep" if kept else "return"


def huge_pages() -> bool | None:
    """Whether the kernel is asked for huge pages under a large tensor, and offers them."""
    torch, mode = sys.modules.get("torch"), identity.huge_page_mode()
    if torch is None or mode is None:
        return None
    tensor = torch.empty(_PROBE_BYTES, dtype=torch.uint8, device="cpu")
    inside = tensor.data_ptr() + _PROBE_BYTES // 2
    pattern = r"^([0-9a-f]+)-([0-9a-f]+) .*?^VmFlags:([^\n]*)"
    for start, end, flags in re.findall(pattern, sysfs.read(Path("/proc/self/smaps")), re.M | re.S):
        if int(start, 16) <= inside < int(end, 16):
            return mode != "never" and "hg" in flags.split()
    return None


def inter_op() -> int | None:
    torch = sys.modules.get("torch")
    return None if torch is None else int(torch.get_num_interop_threads())


def wait(banner: str) -> dict[str, str | None]:
    """What each pool does when idle. ``banner`` is what OMP_DISPLAY_ENV made libgomp print."""
    found: dict[str, str | None] = {}
    spins = [int(count) for count in re.findall(r"GOMP_SPINCOUNT = '([0-9]+)'", banner)]
    for pool in registry.native_pools():
        if isinstance(pool, native.OpenBlas):
            timeout: Any = pool.function("openblas_thread_timeout")
            found[pool.library] = timeout and {4: "sleep", 30: "spin"}.get(timeout(), "default")
        elif pool.library.startswith("libgomp") and spins:
            spinning = "spin" if min(spins) >= _SPINS_FOR_EVER else "default"
            found[pool.library] = spinning if max(spins) else "sleep"
        elif blocktime := getattr(pool.controller.dynlib, "kmp_get_blocktime", None):
            found[pool.library] = {0: "sleep", 2**31 - 1: "spin"}.get(blocktime(), "default")
        elif pool.knob == "openmp":
            found[pool.library] = None
    return found
