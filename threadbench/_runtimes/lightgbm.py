"""LightGBM, whose estimators ask joblib how many of OpenMP's threads to use."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Collection
from typing import Any

from .._machine.budget import allowed_cpus
from .joblib import JoblibPool
from .patching import intercept
from .pool import Pool, SharedPool, in_process
from .runtime import Runtime

_NO_CAP = -1


class _LightGbmPool(SharedPool):
    """LightGBM's own cap on threads, which holds whatever ``n_jobs`` or ``num_threads`` says."""

    library = "lightgbm"
    knob = "openmp"
    hangs_after_fork = True

    def __init__(self, lightgbm: Any) -> None:
        super().__init__()
        self.version = getattr(lightgbm, "__version__", None)
        self._native = lightgbm.basic._LIB
        self._stock_cap = _NO_CAP
        intercept(lightgbm.sklearn.LGBMModel, "_process_n_jobs", self._jobs)

    def _jobs(self, process: Callable[..., int], model: Any, n_jobs: int | None) -> int:
        """Resolve an estimator's ``n_jobs``, so that a limit on joblib does not cut its threads."""
        is_misled = any(isinstance(each, JoblibPool) and each.claims for each in in_process)
        if is_misled and n_jobs in (None, -1):
            return self.limit or int(self._native.omp_get_max_threads())
        return process(model, n_jobs)

    def _cap(self) -> int:
        cap = ctypes.c_int()
        self._native.LGBM_GetMaxThreads(ctypes.byref(cap))
        return cap.value

    def get(self) -> int:
        cap = self._cap()
        return cap if cap > 0 else len(allowed_cpus())

    def set(self, count: int) -> None:
        self._native.LGBM_SetMaxThreads(count)

    def is_unused(self) -> bool:
        return True  # OpenMP's own pool says whether it has worked

    def remember(self) -> None:
        self._stock_cap = self._cap()

    def settle(self) -> None:
        self.set(self.limit or (1 if self.forked else self._stock_cap))


class LightGbm(Runtime):
    """The LightGBM runtime, controlled through the thread cap that it has from version 4.2."""

    name = package = "lightgbm"
    knob = "openmp"
    threads_file = r"/lib_lightgbm\.so$"
    needs_code = borrows_openmp = True

    def in_package(self, module: Any) -> Pool | None:
        is_loaded = hasattr(getattr(module, "sklearn", None), "LGBMModel")
        has_cap = is_loaded and hasattr(module.basic._LIB, "LGBM_SetMaxThreads")
        return _LightGbmPool(module) if has_cap else None

    def is_apart_from(self, libraries: Collection[str]) -> bool:
        return "torch" not in libraries  # which reads OpenMP's variable too
