"""XGBoost, which follows OpenMP's count unless the program gives it one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from .patching import intercept
from .pool import Pool, SharedPool
from .runtime import Runtime

_OWN_COUNT = ("nthread", "n_jobs")


class _XgBoostPool(SharedPool):
    """XGBoost's threads, which OpenMP's pool sizes.

    This class warns when the program's own count exceeds a limit.
    """

    library = "xgboost"
    knob = "openmp"
    hangs_after_fork = True

    def __init__(self, xgboost: Any) -> None:
        super().__init__()
        self.version = getattr(xgboost, "__version__", None)
        self._native = xgboost.core._LIB
        intercept(xgboost.core.Booster, "set_param", self._set_param)

    def _set_param(
        self, set_param: Callable[..., None], booster: Any, params: Any, value: Any = None
    ) -> None:
        given = [(params, value)] if isinstance(params, str) else params
        pairs = list(given.items() if isinstance(given, Mapping) else given)
        for name, count in pairs:
            if name in _OWN_COUNT and str(count).isdecimal() and not self.forked:
                self.note_own_count(int(count), f"`{name}`")
        set_param(booster, pairs)

    def get(self) -> int:
        return int(self._native.omp_get_max_threads())

    def set(self, count: int) -> None:
        """Do nothing: OpenMP's own pool sets the count."""

    def settle(self) -> None:
        # It keeps to OpenMP's thread limit, and this call is GNU OpenMP's one way to lower that.
        if self.forked and hasattr(self._native, "GOMP_teams"):
            self._native.GOMP_teams(0, 1)

    def is_unused(self) -> bool:
        return True  # OpenMP's own pool says whether it has worked

    def violation(self, wanted: int) -> str | None:
        return None


class XgBoost(Runtime):
    """The XGBoost runtime, whose threads belong to an OpenMP runtime."""

    name = package = "xgboost"
    knob = "openmp"
    threads_file = r"/libxgboost\.so$"
    borrows_openmp = True

    def in_package(self, module: Any) -> Pool | None:
        is_loaded = hasattr(getattr(module, "core", None), "Booster")
        has_openmp = is_loaded and hasattr(module.core._LIB, "omp_get_max_threads")
        return _XgBoostPool(module) if has_openmp else None

    def is_apart_from(self, libraries: Collection[str]) -> bool:
        return "torch" not in libraries  # which reads OpenMP's variable too
