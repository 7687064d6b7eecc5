"""Registering our kernels for torch's CPU operators, for as long as some knobs need them."""

from __future__ import annotations

import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ..._runtimes.forks import make_forks_safe
from ...kernels._torch_private import is_in_backward
from .. import state, threads

CONVOLUTIONS = ("convolution", "convolution_backward")
PRODUCTS = ("addmm", "mm")
MASKS = ("bernoulli_.float",)

_libraries: dict[str, torch.library.Library] = {}
_users: Counter[str] = Counter()
_lock = threading.RLock()
for_backward: Any = None  # the process's knobs, which a backward pass outside any model gets


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_new_lock)


def _kernel(name: str) -> Callable[..., Any]:
    """Return the dispatcher kernel for an operator.

    The kernel calls the method of that name on the active knobs, and falls back to the kernel that
    it replaced.
    """
    replaced = torch.library.get_kernel(f"aten::{name}", "CPU")
    thread, method = state.thread, name.partition(".")[0]  # without the overload's name

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        before = knobs = thread.knobs
        if knobs is state.UNSET:
            knobs = for_backward if is_in_backward() else None
        if knobs is not None and name in knobs.operators:
            thread.knobs = None  # the operators that a kernel calls are stock's
            try:
                result = getattr(knobs, method)(*args, **kwargs)
            finally:
                thread.knobs = before
            if result is not None:
                return result
        return replaced.call_boxed(keys, *args, **kwargs)

    return kernel


def acquire(names: Iterable[str]) -> None:
    with _lock:
        for name in names:
            _users[name] += 1
            if name not in _libraries:
                make_forks_safe()  # our kernels may start workers where stock would not
                library = torch.library.Library("aten", "IMPL")
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered")
                    library.impl(name, _kernel(name), "CPU", with_keyset=True, allow_override=True)
                _libraries[name] = library


def release(names: Iterable[str]) -> None:
    """Drop one use of each operator's kernel, and unregister the kernels that are unused.

    A kernel that another thread may be running stays registered, and passes each call on.
    """
    with _lock:
        _users.subtract(names)
        unused = [name for name in _libraries if not _users[name]]
        for name in unused if unused and threads.others_are_waiting() else ():
            del _libraries[name]  # which unregisters it
