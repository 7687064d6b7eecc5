"""A program's processes, and the pool that started each of their threads."""

from __future__ import annotations

import ctypes
import os
import platform
import struct

from threadbench._machine import procfs
from threadbench._runtimes.catalogue import pool_in

_GET_ROBUST_LIST = {"x86_64": 274, "aarch64": 100, "riscv64": 100, "ppc64le": 299, "s390x": 305}

_THREAD_RECORD_BYTES = 1024

_syscall = ctypes.CDLL(None).syscall

OWN = "the program"  # the owner of a thread that no pool started


class Family:
    """Finds a process's descendants, reading each process on the machine only once."""

    def __init__(self, root: int) -> None:
        self._members = {root}
        self._known = {root}

    def members(self) -> list[int]:
        present = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        parents = {
            pid: int(fields[1])
            for pid in present - self._known
            if (fields := procfs.status(pid, pid))
        }
        self._known = present
        self._members = self._members & present
        while (
            born := {pid for pid, parent in parents.items() if parent in self._members}
            - self._members
        ):
            self._members |= born
        return sorted(self._members)


def owner(pid: int, thread: int, ranges: list[tuple[int, int, str]]) -> str | None:
    """The pool that started a thread, or None where the system does not let a parent look.

    Pools do not name their threads. But glibc's record of a thread holds the address of the
    function that it started in, and the kernel knows where that record is: it also holds the
    thread's list of robust mutexes. Reading it neither stops nor changes the program.
    """
    if thread == pid:
        return OWN
    head = ctypes.c_size_t()
    length = ctypes.c_size_t()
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
            if start <= word < end and (name := pool_in(path)):
                return name
    return OWN
