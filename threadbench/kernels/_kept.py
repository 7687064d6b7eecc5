"""Packed copies of a weight, kept for as long as it is certain that the weight has not changed.

A version counter misses an edit through ``.data``. But torch marks memory as copy-on-write when it
is cloned lazily, and takes the mark off when anyone asks for its address in order to write. The
clone is dropped at once, so nothing is ever copied: only the mark is used.
"""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from . import _checkpoints

T = TypeVar("T")
MOST_FORMS = 2  # of one weight: inputs of other sizes may want it packed in other ways
_USES_THAT_REPAY = 4
_MOST_WASTED = 3  # packings in a row that were not repaid, after which a weight is left alone


@dataclass
class _WriteGuard:
    """What is known of one block of memory."""

    forms: dict[Hashable, Any] = field(default_factory=dict)
    version: int = 0
    calls: int = 0  # since it last changed
    wasted: int = 0
    is_stuck: bool = False  # in memory that cannot bear the mark

    def start_over(self) -> None:
        self.wasted = 0 if self.calls > _USES_THAT_REPAY else self.wasted + 1
        self.forms = {}
        self.calls = 0


# A weight has one mark, so the copy of this package that ``exec`` loads must have the same guards.
_watches: weakref.WeakKeyDictionary[torch.UntypedStorage, _WriteGuard] = vars(sys).setdefault(
    "_threadbench_write_guards", weakref.WeakKeyDictionary()
)
_lock = threading.RLock()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_new_lock)


def _is_alone(parameter: Tensor, storage: torch.UntypedStorage) -> bool:
    holders = torch._C._storage_Use_Count(storage._cdata) - 1  # less this Python object
    return bool(holders == 1 and parameter._use_count() == 1)  # type: ignore[attr-defined]


def _has_no_other_way_in(parameter: Tensor, storage: torch.UntypedStorage) -> bool:
    """NumPy, DLPack and other processes write without asking torch. Their sharing shows here."""
    return _is_alone(parameter, storage) and storage.resizable() and not storage.is_shared()


def _guard_of(storage: torch.UntypedStorage) -> _WriteGuard:
    return _watches.get(storage) or _watches.setdefault(storage, _WriteGuard())


def _own_memory(parameter: Tensor, at_call: int) -> None:
    """A mapped checkpoint cannot bear the mark, so a weight is moved out of one."""
    storage = parameter.untyped_storage()
    watch = _guard_of(storage)
    if watch.is_stuck or watch.calls + 1 < at_call:
        return
    watch.is_stuck = True
    if _is_alone(parameter, storage) and _checkpoints.holds(storage.data_ptr()):
        with torch.inference_mode(False):
            parameter.data = parameter.detach().clone()


def packed(
    parameter: Tensor,
    form: Hashable,
    pack: Callable[[], T],
    from_call: int = 1,
    moved_at_call: int = 1,
) -> T | None:
    """What ``pack`` gave for the values that the parameter has now, or None if it is not kept."""
    if type(parameter) is not torch.nn.Parameter or parameter.is_inference():
        return None
    storage = parameter.untyped_storage()
    if not storage.resizable():
        with _lock:
            _own_memory(parameter, moved_at_call)
        storage = parameter.untyped_storage()
    key = form, parameter.shape, parameter.stride(), parameter.storage_offset()
    with _lock:
        watch = _guard_of(storage)
        is_marked = torch._C._is_cow_tensor(parameter)  # type: ignore[attr-defined]
        if watch.forms and not (is_marked and watch.version == parameter._version):
            watch.start_over()
        watch.calls += 1
        if key in watch.forms:
            return cast(T, watch.forms[key])
        is_wanted = watch.calls >= from_call and watch.wasted < _MOST_WASTED
        if not is_wanted or len(watch.forms) == MOST_FORMS:
            return None
        if not _has_no_other_way_in(parameter, storage):
            return None
        watch.forms[key] = pack()
        watch.version = parameter._version
        torch._lazy_clone(parameter.detach())
        return cast(T, watch.forms[key])


def forget() -> None:
    """Give back the memory of everything that is kept."""
    with _lock:
        _watches.clear()
