"""Starting a process on some CPUs, with its memory on their NUMA node."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Collection, Iterator

from . import topology

_SET_MEMPOLICY = {"x86_64": 238, "aarch64": 237, "riscv64": 237, "ppc64le": 261, "s390x": 270}
_PREFERRED = 1  # a full node then spills over, where a binding would have the process killed
_WORD_BITS = 8 * ctypes.sizeof(ctypes.c_ulong)


def prefer_node_of(cpus: Collection[int]) -> None:
    """Make the calling thread, and all that it starts, prefer memory on these CPUs' NUMA node.

    Nothing is done unless the CPUs are all on one node of several. A container may forbid the call.
    Pages then go to the node that first touches them, which has the same effect.
    """
    cores = topology.local_cores()
    nodes = {core.node for core in topology.cores_within(cores, cpus)}
    call = _SET_MEMPOLICY.get(os.uname().machine) if sys.platform == "linux" else None
    if call and len(nodes) == 1 and len({core.node for core in cores}) > 1:
        word, bit = divmod(nodes.pop(), _WORD_BITS)
        mask = (ctypes.c_ulong * (word + 1))(*[0] * word, 1 << bit)
        bits = ctypes.c_ulong(_WORD_BITS * len(mask) + 1)
        ctypes.CDLL(None).syscall(ctypes.c_long(call), ctypes.c_long(_PREFERRED), mask, bits)


@contextlib.contextmanager
def thread_pinned(cpus: Collection[int]) -> Iterator[None]:
    """Pin the calling thread to ``cpus`` inside the block, so that a new process inherits them."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
