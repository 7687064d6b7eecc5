"""Running a job on torch's threads, with scratch memory that the calling thread keeps."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import threading
from functools import cache
from typing import NamedTuple

import torch

from .._torch_private import loaded_libraries
from . import jobs, library

_HUGE_PAGE = 2 << 20
_FLOAT_BYTES = 4
_WORK_FOR_A_THREAD = 1 << 18  # multiply-adds: fewer are done sooner than a thread joins in


class _Scratch(threading.local):
    """Fresh memory on each call would cost a page fault for every 4 KB of it."""

    address = 0
    floats = 0

    def grow(self, floats: int) -> None:
        size = -(-floats * _FLOAT_BYTES // _HUGE_PAGE) * _HUGE_PAGE
        memory = mmap.mmap(-1, size + _HUGE_PAGE, flags=mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):  # where there are no huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self._memory = memory
        self.address = start + -start % _HUGE_PAGE
        self.floats = size // _FLOAT_BYTES


scratch = _Scratch()


@cache
def _parallel_for() -> int | None:
    """A function of torch's stable C interface, looked up among the libraries that it loaded."""
    function = loaded_libraries().torch_parallel_for
    return ctypes.cast(function, ctypes.c_void_p).value


def threads_for(work: int) -> int:
    """The calling thread's count in torch, or fewer if there are not enough multiply-adds."""
    return max(1, min(torch.get_num_threads(), work // _WORK_FOR_A_THREAD))


class KernelTask(NamedTuple):
    """A job that is ready to run, with the tensors that it points into."""

    kernel: str
    job: ctypes.Structure
    threads: int
    operands: tuple[object, ...] = ()


def run(task: KernelTask) -> None:
    """ctypes releases the GIL meanwhile."""
    function = library.loaded().kernel(task.kernel)
    while True:
        team = jobs.Team(_parallel_for(), task.threads, scratch.address, scratch.floats)
        needed = function(ctypes.byref(task.job), ctypes.byref(team))
        if needed <= team.scratch_size:
            return
        scratch.grow(needed)
