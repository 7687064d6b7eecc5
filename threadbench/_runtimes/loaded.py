"""Noticing that a library has been loaded: cheaply when asked, and at once during an import."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any

_RTLD_DI_LINKMAP = 2


class _LinkMap(ctypes.Structure):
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
        self._process = ctypes.CDLL(None)
        self._tail: _LinkMap | None = None
        self._modules = 0
        self._seen: set[bytes] = set()
        self._head = ctypes.c_void_p()
        if hasattr(self._process, "dlinfo"):
            handle = ctypes.c_void_p(self._process._handle)
            self._process.dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(self._head))

    def grown(self) -> bool:
        """Whether anything has been loaded or imported since ``new_paths``."""
        return len(sys.modules) != self._modules or bool(self._tail and self._tail.next)

    def _names(self) -> Iterator[bytes]:
        if sys.platform == "darwin":
            self._process._dyld_get_image_name.restype = ctypes.c_char_p
            yield from map(
                self._process._dyld_get_image_name, range(self._process._dyld_image_count())
            )
        link = self._head.value
        while link:
            self._tail = _LinkMap.from_address(link)
            yield self._tail.name
            link = self._tail.next

    def new_paths(self) -> list[str]:
        """The files that have been loaded since the last call."""
        self._modules = len(sys.modules)
        names = [name for name in self._names() if name and name not in self._seen]
        self._seen.update(names)
        return [os.path.realpath(os.fsdecode(name)) for name in names]


class ImportWatcher:
    """An import hook that calls ``loaded`` after each import that ``wanted`` picks.

    It finds no module itself. ``wanted`` is given a module's name, and whether it is compiled.
    """

    def __init__(self, wanted: Callable[[str, bool], bool], loaded: Callable[[], None]) -> None:
        self._wanted = wanted
        self._loaded = loaded
        self._thread = threading.local()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not self._wanted(name, True) or getattr(self._thread, "importing", False):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader and self._wanted(name, type(spec.loader) is ExtensionFileLoader):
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


def when_imported(package: str, act: Callable[[Any], None]) -> None:
    """Call ``act`` with a package as soon as the program has it."""
    if package in sys.modules:
        act(sys.modules[package])
    else:
        watcher = ImportWatcher(lambda name, _: name == package, lambda: act(sys.modules[package]))
        sys.meta_path.insert(0, watcher)
