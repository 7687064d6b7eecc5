"""Noticing that a library has been loaded: cheaply when asked, and at once during an import."""

from __future__ import annotations

import ctypes
import re
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

PACKAGES = ("torch", "numba")
_POOL_LIBRARY = re.compile(rb"(blas|omp|mkl|blis)[^/]*$")
_RTLD_DI_LINKMAP = 2


class _Link(ctypes.Structure):
    """The public head of the dynamic loader's record of one library."""

    _fields_ = (
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    )


class Libraries:
    """Watches the loader's list, in a fraction of a microsecond where a scan takes milliseconds."""

    def __init__(self) -> None:
        self._head: int | None = None
        self._tail: _Link | None = None
        self._modules = 0
        self._names: list[bytes] | None = None
        process, head = ctypes.CDLL(None), ctypes.c_void_p()
        if sys.platform == "linux" and hasattr(process, "dlinfo"):
            process.dlinfo(ctypes.c_void_p(process._handle), _RTLD_DI_LINKMAP, ctypes.byref(head))
            self._head = head.value

    def grown(self) -> bool:
        """Whether anything has been loaded or imported since ``look``."""
        return len(sys.modules) != self._modules or bool(self._tail and self._tail.next)

    def look(self) -> bool:
        """Whether something that may have a thread pool has been loaded since the last look."""
        self._modules = len(sys.modules)
        names, link = [], self._head
        while link:
            self._tail = _Link.from_address(link)
            if _POOL_LIBRARY.search((self._tail.name or b"").rpartition(b"/")[2]):
                names.append(self._tail.name)
            link = self._tail.next
        changed, self._names = names != self._names, names
        return changed or self._head is None


class ImportWatcher:
    """An import hook that calls ``loaded`` after each import that may bring a thread pool.

    It finds no module itself, and does nothing at all unless ``wanted`` says so.
    """

    def __init__(self, wanted: Callable[[], bool], loaded: Callable[[], None]) -> None:
        self._wanted, self._loaded = wanted, loaded
        self._thread = threading.local()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not self._wanted() or getattr(self._thread, "importing", False):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader and (name in PACKAGES or type(spec.loader) is ExtensionFileLoader):
                    self._follow(spec.loader)
                return spec
        return None

    def _follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: Any) -> None:
            vars(loader).pop("exec_module", None)
            self._thread.importing = True
            try:
                execute(module)
            finally:
                self._thread.importing = False
            self._loaded()

        if not isinstance(loader, type):
            loader.exec_module = exec_module
