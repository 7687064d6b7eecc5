"""Dask's local schedulers, which run tasks on threads or on processes."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from .patching import intercept
from .pool import Pool, SharedPool
from .runtime import COUNT, Runtime

_SETTING = "num_workers"


class _DaskPool(SharedPool):
    """Dask's local workers, sized by the ``num_workers`` setting that each computation reads."""

    library = knob = "dask"
    own_call = "`num_workers`"

    def __init__(self, dask: Any) -> None:
        super().__init__()
        self._config = dask.config
        self.version = getattr(dask, "__version__", None)
        self._threaded: Any = import_module("dask.threaded")
        self._configured: int | None = None
        self._has_computed = False
        intercept(self._threaded.ContextAwareThreadPoolExecutor, "__init__", self._new_executor)

    def _new_executor(
        self, start: Callable[..., None], executor: Any, *args: Any, **kw: Any
    ) -> None:
        self._has_computed = True
        self.note_own_count(next(iter(args), None) or kw.get("max_workers") or 1, self.own_call)
        start(executor, *args, **kw)

    def get(self) -> int:
        return int(self._config.get(_SETTING, None) or self._threaded.CPU_COUNT)

    def set(self, count: int) -> None:
        self._config.set({_SETTING: int(count)})

    def remember(self) -> None:
        self._configured = self._config.get(_SETTING, None)

    def settle(self) -> None:
        if count := self.limit or self._configured:
            self.set(count)
        else:
            self._config.config.pop(_SETTING, None)

    def is_unused(self) -> bool:
        return not (self._has_computed or self._threaded.default_pool or self._threaded.pools)


class Dask(Runtime):
    """The Dask runtime. The workers of a distributed cluster are not controlled."""

    name = knob = package = "dask"
    knob_help = "Workers of Dask's local schedulers"
    is_outer = True

    count_variables = {"DASK_NUM_WORKERS": knob}
    syntax = {"DASK_NUM_WORKERS": COUNT}

    def in_package(self, module: Any) -> Pool | None:
        return _DaskPool(module) if hasattr(module, "compute") else None
