"""Finding the library file in whose code each thread of a process started.

Few pools name their threads. But glibc's record of a thread holds the address of the function that
it started in, and the kernel knows where that record is: it also holds the thread's list of robust
mutexes. Reading it neither stops nor changes the program.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import struct
from bisect import bisect_right

from . import procfs

_GET_ROBUST_LIST = {"x86_64": 274, "aarch64": 100, "riscv64": 100, "ppc64le": 299, "s390x": 305}
_RECORD_WORDS = 128
_STACK_WORDS = 4096
_CALLER_WORDS = 8
_WORD = 8
_CPP_LIBRARIES = ("libstdc++", "libc++")

_syscall = ctypes.CDLL(None).syscall


def _record_of(thread: int) -> int | None:
    head = ctypes.c_size_t()
    length = ctypes.c_size_t()
    number = _GET_ROBUST_LIST.get(os.uname().machine)
    if number is None or _syscall(number, thread, ctypes.byref(head), ctypes.byref(length)):
        return None
    return head.value or None


class CodeMap:
    """A snapshot of where each file's code is mapped in a process, for tracing threads to files."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self.ranges = procfs.code_ranges(pid)
        self._starts = [start for start, _, _ in self.ranges]

    def words(self, address: int, count: int) -> list[int]:
        """Read ``count`` words of the process's memory, or none where the system forbids it."""
        try:
            with open(f"/proc/{self._pid}/mem", "rb", buffering=0) as memory:
                read = os.pread(memory.fileno(), count * _WORD, address)
        except (OSError, OverflowError):
            return []
        return list(struct.unpack_from(f"{len(read) // _WORD}Q", read))

    def _file_at(self, address: int) -> str:
        at = bisect_right(self._starts, address) - 1
        return self.ranges[at][2] if at >= 0 and address < self.ranges[at][1] else ""

    def _file_of_object(self, address: int) -> str:
        """Return the file whose code a ``std::thread`` runs, from the address of its work object.

        The object's third virtual function does the work.
        """
        table = self.words(address, 1)
        functions = self.words(table[0] + 2 * _WORD, 1) if table else []
        return self._file_at(functions[0]) if functions else ""

    def start_files(self, thread: int) -> list[str] | None:
        """Return the files that glibc's record of a thread points into, or None if unreadable."""
        record = _record_of(thread)
        words = self.words(record, _RECORD_WORDS) if record else []
        files = []
        for word, argument in itertools.pairwise(words):
            path = self._file_at(word)
            is_cpp = os.path.basename(path).startswith(_CPP_LIBRARIES)
            files.append((is_cpp and self._file_of_object(argument)) or path)
        return list(filter(None, files)) if words else None

    def stack_files(self, thread: int) -> list[str]:
        """Return the files that a thread's stack points into, outermost first.

        The stack lies just below glibc's record of the thread.
        """
        record = _record_of(thread)
        words = self.words(record - _STACK_WORDS * _WORD, _STACK_WORDS) if record else []
        return list(filter(None, map(self._file_at, reversed(words))))

    def waiting_files(self, thread: int) -> list[str]:
        """The innermost file other than libc on a sleeping thread's stack, if it can be read."""
        call = procfs.read(f"/proc/{self._pid}/task/{thread}/syscall").split()
        if len(call) < 3:  # it is running
            return []
        stack, counter = (int(each, 16) for each in call[-2:])
        files = filter(None, map(self._file_at, [counter, *self.words(stack, _CALLER_WORDS)]))
        outside_libc = (each for each in files if not os.path.basename(each).startswith("libc."))
        return list(itertools.islice(outside_libc, 1))
