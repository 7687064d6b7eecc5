"""Running jobs on torch's threads, with scratch memory that the calling thread keeps."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from ..._machine.caches import second_level_bytes
from .._torch_private import loaded_libraries
from . import jobs, library

_HUGE_PAGE = 2 << 20
_FLOAT_BYTES = 4
_WORD_BYTES = 8
# In multiply-adds. Fewer are done sooner than a thread joins in, or than torch has woken it: torch
# wakes all its threads for any parallel region, however few of them get work.
_WORK_FOR_A_THREAD = 1 << 18
_WORK_FOR_WAKING = 1 << 15


class Memory:
    """A page-aligned block of memory for reuse. Fresh memory costs a page fault for every 4 KB."""

    def __init__(self, size: int = 0) -> None:
        self.size = whole_pages(size)
        self._mapping = mmap.mmap(-1, self.size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):  # where there are no huge pages
            self._mapping.madvise(mmap.MADV_HUGEPAGE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        self.address = start + -start % _HUGE_PAGE


def whole_pages(size: int) -> int:
    return -(-size // _HUGE_PAGE) * _HUGE_PAGE


class _Scratch(threading.local):
    """The ``jobs.Team`` of one calling thread, and its scratch memory.

    Each thread of the team has whole pages of its own, at the same place in every job. That thread
    is the first to touch them, so Linux puts them on its NUMA node.
    """

    def __init__(self) -> None:
        self.team = jobs.Team(cache=second_level_bytes() // _FLOAT_BYTES)
        self.pointer = ctypes.byref(self.team)
        self.threads = 0  # how many threads have scratch memory of their own

    def grow(self, threads: int) -> None:
        team = self.team
        team.parallel_for = _parallel_for()
        if team.shared_needed > team.shared_size:
            self._shared = Memory(team.shared_needed * _FLOAT_BYTES)
            team.shared, team.shared_size = self._shared.address, self._shared.size // _FLOAT_BYTES
        if team.own_needed > team.own_size or threads > self.threads:
            each = whole_pages(max(team.own_needed, team.own_size, 1) * _FLOAT_BYTES)
            threads = max(threads, self.threads)
            self._own = Memory(each * threads)
            team.own, team.own_size, self.threads = self._own.address, each // _FLOAT_BYTES, threads


scratch = _Scratch()


@cache
def _parallel_for() -> int | None:
    """Return the address of ``torch_parallel_for``, which runs C code on torch's threads.

    The function is in torch's stable C interface, and is found among the libraries that it loaded.
    """
    function = loaded_libraries().torch_parallel_for
    return ctypes.cast(function, ctypes.c_void_p).value


def threads_for(work: int) -> int:
    """Return how many threads to use for ``work`` multiply-adds: at most torch's thread count."""
    threads = torch.get_num_threads()
    if work < threads * _WORK_FOR_WAKING:
        return 1
    return max(1, min(threads, work // _WORK_FOR_A_THREAD))


class KernelTask(NamedTuple):
    """A job that is ready to run, with the tensors that it points into."""

    job: ctypes.Structure
    threads: int
    operands: tuple[object, ...] = ()


_HEADERS = {job: bytes(jobs.Step(number)) for job, number in jobs.KERNELS.items()}


def run_steps(steps: Any, count: int, threads: int) -> None:
    """Run a list of steps, as c/kernels.h lays it out. ctypes releases the GIL meanwhile."""
    function, team = library.loaded().run_steps, scratch.team
    if threads > scratch.threads:
        scratch.grow(threads)
    team.threads, team.step = threads, 0
    while not function(steps, count, scratch.pointer):
        scratch.grow(threads)


def run(task: KernelTask) -> None:
    run_steps(_HEADERS[type(task.job)] + bytes(task.job), 1, task.threads)


class Template:
    """A job that is run many times, with new addresses written at the byte offsets ``places``."""

    def __init__(self, job: ctypes.Structure, places: Sequence[int]) -> None:
        self._bytes = _HEADERS[type(job)] + bytes(job)
        self._words = ctypes.c_int64 * (len(self._bytes) // _WORD_BYTES)
        self._indices = [(ctypes.sizeof(jobs.Step) + place) // _WORD_BYTES for place in places]

    def run(self, addresses: Sequence[int], threads: int) -> None:
        words = self._words.from_buffer_copy(self._bytes)
        for index, address in zip(self._indices, addresses):  # noqa: B905
            words[index] = address
        run_steps(words, 1, threads)
