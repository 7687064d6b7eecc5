"""The memory for a program's intermediate results, planned before it runs."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from ...kernels._native.team import Memory
from .sizes import Size, example_of, larger
from .values import Buffer

_ALIGNMENT = 64  # bytes
_MOST_KEPT = 1 << 29  # bytes for each calling thread. A larger arena is given back after its call


class _Kept(threading.local):
    """The arena that one calling thread uses for all its programs."""

    memory: Memory | None = None


_kept = _Kept()


def memory_for(size: int) -> Memory:
    """Return at least ``size`` bytes, which the calling thread may use until it next asks."""
    if size > _MOST_KEPT:
        return Memory(size)
    if _kept.memory is None or _kept.memory.size < size:
        _kept.memory = Memory(size)
    return _kept.memory


def plan(uses: Sequence[Sequence[Buffer]]) -> tuple[dict[Buffer, Size], Size]:
    """Return each buffer's offset and the arena's size, in bytes, given each job's buffers.

    Buffers whose lifetimes do not overlap share a slot. The sharing is decided on the present
    sizes, but a slot is as large as its largest buffer at any sizes.
    """
    last_use = {buffer: number for number, buffers in enumerate(uses) for buffer in buffers}
    slots: dict[Buffer, int] = {}
    sizes: list[Size] = []
    free: list[int] = []  # the last to be freed comes first, as it may still be in the cache
    for number, buffers in enumerate(uses):
        for buffer in (each for each in buffers if each not in slots):
            size = buffer.count * buffer.dtype.itemsize
            fitting = [slot for slot in free if example_of(sizes[slot]) >= example_of(size)]
            if fitting:
                slot = min(fitting, key=lambda each: example_of(sizes[each]))
            elif free:
                slot = max(free, key=lambda each: example_of(sizes[each]))
            else:
                slot = len(sizes)
                sizes.append(size)
            free = [each for each in free if each != slot]
            slots[buffer], sizes[slot] = slot, larger(sizes[slot], size)
        free[:0] = {slots[each] for each in buffers if last_use[each] == number}
    starts: list[Size] = [0]
    for size in sizes:
        starts.append(starts[-1] + (size + (_ALIGNMENT - 1)) // _ALIGNMENT * _ALIGNMENT)
    return {buffer: starts[slot] for buffer, slot in slots.items()}, starts[-1]
