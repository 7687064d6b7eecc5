"""The pools of shared libraries, which threadpoolctl's controllers read and set."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from .controllers import Controller, is_per_thread
from .pool import Pool, SharedPool


def bundle_of(path: str) -> str:
    """Return a suffix such as `` (numpy)`` for a wheel's private copy of a library, or else ""."""
    package, suffix = os.path.splitext(os.path.basename(os.path.dirname(path)))
    return f" ({package})" if suffix == ".libs" else ""


def function_in(library: ctypes.CDLL, name: str) -> Any:
    """Return a library's C function or None, also trying the NumPy and SciPy wheels' names."""
    names = (start + name + end for start in ("", "scipy_") for end in ("", "64_", "_64"))
    return next(filter(None, (getattr(library, each, None) for each in names)), None)


class NativePool(Pool):
    """The pool of a shared library in which each calling thread has its own count."""

    def __init__(self, name: str, knob: str, controller: Controller) -> None:
        super().__init__()
        self.library = name
        self.knob = knob
        self.controller = controller
        self.path = controller.filepath
        self.version = controller.version and str(controller.version)
        self.kernel = getattr(controller, "architecture", None)

    def get(self) -> int:
        return int(self.controller.get_num_threads() or 1)

    def set(self, count: int) -> None:
        self.controller.set_num_threads(int(count))


class SharedNativePool(NativePool, SharedPool):
    """The pool of a shared library that has one count for the whole process."""


def pool_by_trial(name: str, knob: str, controller: Controller) -> NativePool:
    """Return a library's pool, after testing whether its count is per thread or per process."""
    return (NativePool if is_per_thread(controller) else SharedNativePool)(name, knob, controller)
