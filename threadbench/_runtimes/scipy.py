"""What ``workers=-1`` means in SciPy, which otherwise takes every CPU of the host."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from .imports import ImportWatcher
from .patching import intercept
from .pool import Pool, SharedPool
from .runtime import Runtime


class _OsWithCount:
    """A stand-in for the ``os`` module inside one of SciPy's modules, with another CPU count."""

    def __init__(self, cpu_count: Callable[[], int]) -> None:
        self.cpu_count = cpu_count

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)


class _SciPyPool(SharedPool):
    """The workers that ``workers=-1`` gives in SciPy.

    SciPy has no setting for them, so each module that counts the CPUs is told the limit.
    """

    library = knob = "scipy"

    def __init__(self, scipy: Any) -> None:
        super().__init__()
        self.version = scipy.__version__
        self._has_asked_for_all = False
        self._waiting: dict[str, Callable[[Any], None]] = {
            "scipy.fft": self._reach_transforms,
            "scipy._lib._util": self._reach_process_pools,
            "scipy.spatial._ckdtree": self._reach_cpu_count,
            "scipy.stats._qmc": self._reach_cpu_count,
        }
        watcher = ImportWatcher(lambda name, _: name in self._waiting, self._reach_loaded)
        sys.meta_path.insert(0, watcher)
        self._reach_loaded()

    def _reach_loaded(self) -> None:
        for name in [each for each in self._waiting if each in sys.modules]:
            self._waiting.pop(name)(sys.modules[name])

    def _all_workers(self) -> int:
        self._has_asked_for_all = True
        return self.get()

    def _reach_cpu_count(self, module: Any) -> None:
        if hasattr(module, "os"):
            module.os = _OsWithCount(self._all_workers)

    def _reach_transforms(self, fft: Any) -> None:
        def workers(resolve: Callable[[Any], int], asked: int | None) -> int:
            count = resolve(asked)
            return min(count, self._all_workers()) if asked and asked < 0 else count

        for name, module in list(sys.modules.items()):
            if name.startswith(f"{fft.__name__}._") and hasattr(module, "_workers"):
                intercept(module, "_workers", workers)

    def _reach_process_pools(self, module: Any) -> None:
        def start(original: Callable[..., None], wrapper: Any, pool: Any = 1) -> None:
            count = self._all_workers() if pool == -1 else None
            original(wrapper, int(count) if count and self.claims else pool)

        if hasattr(module, "MapWrapper"):
            intercept(module.MapWrapper, "__init__", start)

    def get(self) -> int:
        return self.limit or os.cpu_count() or 1

    def set(self, count: int) -> None:
        """Do nothing: each call asks for the limit."""

    def remember(self) -> None:
        """Do nothing: no state is changed."""

    settle = remember

    def violation(self, wanted: int) -> str | None:
        return None

    def is_unused(self) -> bool:
        return not self._has_asked_for_all


class SciPy(Runtime):
    """The SciPy runtime.

    Its transforms, KD-trees, quasi-Monte Carlo functions and optimizers take ``workers``.
    """

    name = knob = package = "scipy"
    knob_help = "Workers of SciPy, where workers is -1"
    is_outer = needs_code = True

    def in_package(self, module: Any) -> Pool | None:
        return _SciPyPool(module) if hasattr(module, "__all__") else None
