"""The pools of shared libraries, which threadpoolctl's controllers read and set."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from .controllers import Controller, is_per_thread
from .pool import Pool, SharedPool


def bundle_of(path: str) -> str:
    """`` (numpy)`` for a wheel's private copy of a library, and otherwise nothing."""
    package, suffix = os.path.splitext(os.path.basename(os.path.dirname(path)))
    return f" ({package})" if suffix == ".libs" else ""


def function_in(library: ctypes.CDLL, name: str) -> Any:
    """A C function or None, under the names that the NumPy and SciPy wheels give it too."""
    names = (start + name + end for start in ("", "scipy_") for end in ("", "64_", "_64"))
    return next(filter(None, (getattr(library, each, None) for each in names)), None)


class NativePool(Pool):
    """A library in which each calling thread has its own count."""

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
    """A library with one count for the whole process."""


def pool_by_trial(name: str, knob: str, controller: Controller) -> NativePool:
    """The pool of a library whose count may be either each thread's or the process's."""
    return (NativePool if is_per_thread(controller) else SharedNativePool)(name, knob, controller)
