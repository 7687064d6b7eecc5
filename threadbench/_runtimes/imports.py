"""Hooks that run as soon as a program imports a package.

This module must load quickly, since every started program waits for it.
"""

from __future__ import annotations

import _thread
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec

TYPE_CHECKING = False  # importing typing would delay every program
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class ImportWatcher:
    """An import hook that calls ``loaded`` after each import that ``wanted`` picks.

    It finds no module itself. ``wanted`` is given a module's name, and whether it is compiled.
    """

    def __init__(self, wanted: Callable[[str, bool], bool], loaded: Callable[[], None]) -> None:
        self._wanted = wanted
        self._loaded = loaded
        self._thread = _thread._local()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not self._wanted(name, True):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader and self._wanted(name, type(spec.loader) is ExtensionFileLoader):
                    self._follow(name, spec.loader)
                return spec
        return None

    def execute(self, name: str, load: Callable[[], None]) -> None:
        """Run a module's code."""
        load()

    def _follow(self, name: str, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: Any) -> None:
            vars(loader).pop("exec_module", None)
            is_nested = getattr(self._thread, "importing", False)
            self._thread.importing = True
            try:
                self.execute(name, lambda: execute(module))
            finally:
                self._thread.importing = is_nested
            if not is_nested:
                self._loaded()

        if not isinstance(loader, type):
            loader.exec_module = exec_module


def when_imported(package: str, act: Callable[[Any], None]) -> None:
    """Call ``act`` with a package once the program imports it, or at once if it already has."""
    if package in sys.modules:
        act(sys.modules[package])
    else:
        watcher = ImportWatcher(lambda name, _: name == package, lambda: act(sys.modules[package]))
        sys.meta_path.insert(0, watcher)
