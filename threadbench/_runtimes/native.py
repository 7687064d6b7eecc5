"""Calling into a shared library that the process has already loaded."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from .pool import Pool


def bundle_of(path: str) -> str:
    """`` (numpy)`` for a wheel's private copy of a library, and otherwise nothing."""
    package, suffix = os.path.splitext(os.path.basename(os.path.dirname(path)))
    return f" ({package})" if suffix == ".libs" else ""


class SharedLibrary:
    """A loaded file, whose functions are looked up in it and in those that it links to."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._functions = ctypes.CDLL(path, os.RTLD_NOLOAD)

    def function(self, name: str) -> Any:
        """A function or None, under the names that the NumPy and SciPy wheels give it too."""
        names = (start + name + end for start in ("", "scipy_") for end in ("", "64_", "_64"))
        return next(filter(None, (getattr(self._functions, each, None) for each in names)), None)

    def address(self, name: str) -> int | None:
        function = self.function(name)
        return function and ctypes.cast(function, ctypes.c_void_p).value

    def text(self, name: str, *arguments: int) -> str | None:
        """What a function that gives a string returns."""
        function = self.function(name)
        if function is None:
            return None
        function.restype = ctypes.c_char_p
        return str(function(*arguments).decode())


class NativePool(Pool):
    """A pool with a C function that gets its size, and one that sets it."""

    getter: str
    setter: str

    def __init__(self, name: str, knob: str, file: SharedLibrary) -> None:
        self.library = name
        self.knob = knob
        self.file = file
        self.path = file.path
        self._get = file.function(self.getter)
        self._set = file.function(self.setter)

    def get(self) -> int:
        return abs(int(self._get()))  # some say -1 for a single thread

    def set(self, count: int) -> None:
        self._set(count)
