"""Looking at another process from outside: its threads, and the pool that started each one."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import struct

_POOL_FILE = re.compile(
    r"lib(?:scipy_)?(?P<blas>openblas|blis|mkl_rt|mkl_core)|(?P<openmp>lib[gi]?omp)5?[-.]"
    r"|(?P<tbb>libtbb)[-.]|(?P<numba>workqueue)\.cpython"
)
_GET_ROBUST_LIST = {"x86_64": 274, "aarch64": 100, "riscv64": 100, "ppc64le": 299, "s390x": 305}
_THREAD_RECORD_BYTES = 1024
_syscall = ctypes.CDLL(None).syscall
OWN = "the program"  # the owner of a thread that no pool started


def read(path: str) -> str:
    """A file of a process that may be gone by now."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall().decode(errors="replace")
    except OSError:
        return ""


def threads(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def status(pid: int, thread: int) -> list[str]:
    """The fields after the name: state, parent and so on. Empty if the thread is gone."""
    return read(f"/proc/{pid}/task/{thread}/stat").rpartition(")")[2].split()


class Family:
    """Finds a process's descendants, reading each process on the machine only once."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._members, self._known = {root}, {root}

    def members(self) -> list[int]:
        present = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        parents = {
            pid: int(fields[1]) for pid in present - self._known if (fields := status(pid, pid))
        }
        self._known, self._members = present, self._members & present
        while (
            born := {pid for pid, parent in parents.items() if parent in self._members}
            - self._members
        ):
            self._members |= born
        return sorted(self._members)


def pool_name(path: str) -> str | None:
    """The name of the thread pool in a library file, such as ``openblas (numpy)``."""
    folder, file = os.path.split(path)
    match = _POOL_FILE.match(file)
    if not match:
        return None
    if folder.endswith(("/torch/lib", "/torch.libs")):
        return "torch" if match["openmp"] else None
    name = "numba" if match["numba"] else match[match.lastgroup or 0].partition("_")[0]
    bundle = os.path.basename(folder)
    return f"{name} ({bundle.removesuffix('.libs')})" if bundle.endswith(".libs") else name


def code_ranges(pid: int) -> list[tuple[int, int, str]]:
    """Where each file's machine code lies in a process."""
    pattern = r"^([0-9a-f]+)-([0-9a-f]+) ..x. \S+ \S+ \S+ +(/.*)$"
    found = re.findall(pattern, read(f"/proc/{pid}/maps"), re.MULTILINE)
    return [(int(start, 16), int(end, 16), path) for start, end, path in found]


def owner(pid: int, thread: int, ranges: list[tuple[int, int, str]]) -> str | None:
    """The pool that started a thread, or None where the system does not let a parent look.

    Pools do not name their threads. But glibc's record of a thread holds the address of the
    function that it started in, and the kernel knows where that record is: it also holds the
    thread's list of robust mutexes. Reading it neither stops nor changes the program.
    """
    if thread == pid:
        return OWN
    head, length = ctypes.c_size_t(), ctypes.c_size_t()
    number = _GET_ROBUST_LIST.get(platform.machine())
    if (
        number is None
        or _syscall(number, thread, ctypes.byref(head), ctypes.byref(length))
        or not head.value
    ):
        return None
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            record = os.pread(memory.fileno(), _THREAD_RECORD_BYTES, head.value)
    except (OSError, OverflowError):
        return None
    for (word,) in struct.iter_unpack("Q", record[: len(record) // 8 * 8]):
        for start, end, path in ranges if word > 0xFFFF else ():
            if start <= word < end and (name := pool_name(path)):
                return name
    return OWN
