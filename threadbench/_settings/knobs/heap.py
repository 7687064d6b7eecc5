"""The knob ``heap``."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from ..._errors import InputError
from ..._runtimes.reading import Reading
from ..knob import Candidates, Knob, SearchContext
from .allocator import loaded_allocator

_LIBRARY = "libkeep_heap.so"
_PROBE_BYTES = 64 << 20  # above any threshold at which glibc stops using mmap by itself


class _MallocInfo(ctypes.Structure):
    """glibc's mallinfo2: ten sizes, of which the heap's and that of mapped blocks are wanted."""

    _fields_ = (
        ("arena", ctypes.c_size_t),
        ("counts", ctypes.c_size_t * 3),
        ("hblkhd", ctypes.c_size_t),
        ("rest", ctypes.c_size_t * 5),
    )


def _malloc_in_a_thread(libc: ctypes.CDLL, size: int) -> ctypes.c_void_p:
    """Allocate a block from a new thread, and return its address.

    Threads other than the first may have heaps of their own, which hold no block over 64 MB. The
    thread is libc's, since Python starts none while it exits.
    """
    thread = ctypes.c_ulong()
    block = ctypes.c_void_p()
    if not libc.pthread_create(ctypes.byref(thread), None, libc.malloc, ctypes.c_size_t(size)):
        libc.pthread_join(thread, ctypes.byref(block))
    return block


def _library() -> Path | None:
    """Return the path of the keep_heap library, or None if it was not built.

    An editable install has it in another of the package's folders than this file.
    """
    paths = (Path(folder, _LIBRARY) for folder in sys.modules[__package__].__path__)
    return next((path for path in paths if path.is_file()), None)


def _preloading(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that preload the keep_heap library.

    The library comes last, so that an allocator that is preloaded too takes its place.
    """
    library = _library() or Path(_LIBRARY)  # for a line to paste elsewhere
    found = {}
    if " " in str(library):  # LD_PRELOAD has no way to quote one
        folders = [*filter(None, [environ.get("LD_LIBRARY_PATH")]), str(library.parent)]
        found["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
        library = Path(_LIBRARY)
    preloaded = [each for each in environ.get("LD_PRELOAD", "").split() if _LIBRARY not in each]
    return {**found, "LD_PRELOAD": " ".join([*preloaded, str(library)])}


def _is_arm() -> bool:
    """Whether this is 64-bit Arm, where torch from 2.10 allocates tensors with its own mimalloc."""
    return os.uname().machine == "aarch64"


def _behaviour() -> str | None:
    """Test whether malloc keeps a large freed block, and return "keep", "return" or None.

    The block is never touched.
    """
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "mallinfo2") or loaded_allocator() != "system":
        return None
    libc.mallinfo2.restype = _MallocInfo
    # Larger than all that is free, or a heap that returns memory could serve it from a hole.
    block = _malloc_in_a_thread(libc, _PROBE_BYTES + libc.mallinfo2().rest[3])
    holding = libc.mallinfo2()
    libc.free(block)
    after = libc.mallinfo2()
    kept = after.arena + after.hblkhd >= holding.arena + holding.hblkhd
    return ("keep" if kept else "return") if block else None


class Heap(Knob):
    """The knob for what malloc does with a large block that is freed.

    Keeping it spares a page fault for every 4 KB of the next array. ``c/keep_heap.c`` keeps such
    blocks within a bound, which glibc's own variables cannot do.
    """

    name = "heap"
    kind = "start-up"
    help = "What malloc does with freed memory"
    choices = ("keep", "return")
    likely = "keep"
    frugal = ("return",)
    grows_with_size = True  # malloc already keeps small blocks
    variable_names = r"(MI)?MALLOC_\w+|GLIBC_TUNABLES"

    def check_here(self, value: str) -> None:
        if value == "keep" and _library() is None:
            raise InputError(
                "heap=keep needs Linux with glibc, and a C compiler when threadbench is installed"
            )

    def candidates(self, situation: SearchContext) -> Candidates:
        kept = ["keep"] if _library() else []
        return Candidates.beside_stock(*kept, *(self.frugal if situation.saves_memory else ()))

    def variables(self, value: str, environ: Mapping[str, str]) -> dict[str, str]:
        found: dict[str, object] = {"MALLOC_MMAP_MAX_": 65536, "MALLOC_TRIM_THRESHOLD_": 2**17}
        if value == "keep":  # one arena, since each would keep small blocks of its own
            found = {**_preloading(environ), "MALLOC_ARENA_MAX": 1}
        if _is_arm():
            found["MIMALLOC_PURGE_DELAY"] = -1 if value == "keep" else 0
        return {name: str(number) for name, number in found.items()}

    def read_back(self) -> list[Reading]:
        readings = [Reading("malloc", self.name, _behaviour())]
        if _is_arm() and "torch" in sys.modules:  # which has no call that would say
            readings.append(Reading("mimalloc (torch)", self.name, None))
        return readings
