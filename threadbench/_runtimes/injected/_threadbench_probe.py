"""Reading settings back from how a process behaves, never from its variables."""

from __future__ import annotations

import ctypes
import marshal
import os
import sys

_PROBE_BYTES = 64 << 20  # above any threshold at which glibc stops using mmap by itself
_GETTERS = {
    "openblas": "openblas_get_num_threads",
    "mkl_rt": "MKL_Get_Max_Threads",
    "blis": "bli_thread_get_num_threads",
    "libgomp": "omp_get_max_threads",
    "libiomp": "omp_get_max_threads",
    "libomp": "omp_get_max_threads",
}


class _MallocInfo(ctypes.Structure):
    """glibc's mallinfo2: ten sizes, of which the heap's and that of mapped blocks are wanted."""

    _fields_ = (
        ("arena", ctypes.c_size_t),
        ("counts", ctypes.c_size_t * 3),
        ("hblkhd", ctypes.c_size_t),
        ("rest", ctypes.c_size_t * 5),
    )


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def function(library: ctypes.CDLL, name: str) -> ctypes._NamedFuncPointer | None:
    """A library's function, under the names that the NumPy and SciPy wheels give it too."""
    names = (before + name + after for before in ("", "scipy_") for after in ("", "64_", "_64"))
    return next(filter(None, (getattr(library, each, None) for each in names)), None)


def allocator() -> str:
    maps = _read("/proc/self/maps")
    return next((name for name in ("jemalloc", "tcmalloc") if f"/lib{name}" in maps), "system")


def heap() -> str | None:
    """Whether malloc holds on to a large block once it is freed. The block is never touched."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "mallinfo2") or allocator() != "system":
        return None
    libc.mallinfo2.restype, libc.malloc.restype = _MallocInfo, ctypes.c_void_p
    # Larger than all that is free, or a heap that returns memory could serve it from a hole.
    block = libc.malloc(ctypes.c_size_t(_PROBE_BYTES + libc.mallinfo2().rest[3]))
    holding = libc.mallinfo2()
    libc.free(ctypes.c_void_p(block))
    after = libc.mallinfo2()
    kept = after.arena + after.hblkhd >= holding.arena + holding.hblkhd
    return ("keep" if kept else "return") if block else None


def huge_pages() -> bool | None:
    """Whether the kernel is asked for huge pages under a large tensor, and offers them."""
    torch, mode = sys.modules.get("torch"), _read("/sys/kernel/mm/transparent_hugepage/enabled")
    if torch is None or not mode:
        return None
    tensor = torch.empty(_PROBE_BYTES, dtype=torch.uint8, device="cpu")
    address, inside = tensor.data_ptr() + _PROBE_BYTES // 2, False
    for line in _read("/proc/self/smaps").splitlines():
        if not line[0].isupper():
            start, end = line.partition(" ")[0].split("-")
            inside = int(start, 16) <= address < int(end, 16)
        elif inside and line.startswith("VmFlags:"):
            return "[never]" not in mode and "hg" in line.split()
    return None


def wait(library: ctypes.CDLL) -> str | None:
    """What a library's idle threads do, if it can say. GNU OpenMP cannot."""
    if timeout := function(library, "openblas_thread_timeout"):
        return {4: "sleep", 30: "spin"}.get(timeout(), "default")
    if blocktime := function(library, "kmp_get_blocktime"):
        return {0: "sleep", 2**31 - 1: "spin"}.get(blocktime(), "default")
    return None


def threads() -> dict[str, str]:
    """This process's threads, with their names. Empty where there is no /proc."""
    folder = "/proc/self/task"
    ids = os.listdir(folder) if os.path.isdir(folder) else []
    return {thread: _read(f"{folder}/{thread}/comm").strip() for thread in ids}


def has_forked() -> bool:
    """Whether torch has started its inter-op pool, which it does only when work is forked."""
    names = threads().values()
    return not names or any(name.lower().replace("_", "") == "ptthreadpool" for name in names)


def origins() -> list[tuple[str, str]]:
    """Each loaded module's name and file."""
    found = []
    for name, module in list(sys.modules.items()):
        try:  # an ordinary lookup would make a lazy module load
            names = object.__getattribute__(module, "__dict__")
        except AttributeError:
            continue
        # At exit the main script has lost its __file__.
        path = names.get("__file__") or getattr(names.get("__loader__"), "path", None)
        if isinstance(path, str) and (name == "__main__" or os.path.isabs(path)):
            found.append((name, os.path.abspath(path)))
    return found


def report(folder: str, started: float) -> None:
    """Write this process's readings, each a library (or its path), a knob and a value."""
    found: list[tuple[str, str, object]] = []
    asked = os.environ.get("THREADBENCH_READ", "").split()
    paths = (
        line[line.find("/") :] for line in _read("/proc/self/maps").splitlines() if "/" in line
    )
    for path in sorted(set(paths)):
        name = os.path.basename(path)
        for part, getter in _GETTERS.items():
            if name.startswith("lib") and part in name:
                library = ctypes.CDLL(path, os.RTLD_NOLOAD)
                if count := function(library, getter):
                    found.append(
                        (path, "openmp" if getter.startswith("omp") else "blas", abs(count()))
                    )
                if "wait" in asked:
                    found.append((path, "wait", wait(library)))
    if torch := sys.modules.get("torch"):
        found.append(("torch", "intra_op", torch.get_num_threads()))
        found.append(("torch", "inter_op", torch.get_num_interop_threads()))
    if numba := sys.modules.get("numba"):
        found.append(("numba", "numba", numba.get_num_threads()))
    probes = (("malloc", heap), ("torch", huge_pages), ("malloc", allocator))
    found += [
        (owner, probe.__name__, probe()) for owner, probe in probes if probe.__name__ in asked
    ]
    found.append(("process", "affinity", sorted(os.sched_getaffinity(0))))
    peak = _read("/proc/self/status").partition("VmHWM:")[2].split()
    written = {
        "started": started,
        "peak": int(peak[0]) * 1024 if peak else 0,
        "readings": found,
        "forked": has_forked(),
        "origins": origins() if "origins" in asked else [],
    }
    with open(os.path.join(folder, str(os.getpid())), "wb") as file:
        marshal.dump(written, file, 2)
