"""numexpr's pool, which pandas' ``eval`` and ``query`` use too."""

from __future__ import annotations

import os
from typing import Any

from .pool import Pool, SharedPool
from .runtime import COUNT, Runtime


class _NumExprPool(SharedPool):
    """numexpr's pool, whose maximum size is fixed when numexpr is imported."""

    library = knob = "numexpr"
    own_call = "`numexpr.set_num_threads`"

    def __init__(self, numexpr: Any) -> None:
        super().__init__()
        self._numexpr = numexpr
        self.version = getattr(numexpr, "__version__", None)
        self.maximum: int = numexpr.MAX_THREADS

    def get(self) -> int:
        return int(self._numexpr.get_num_threads())

    def set(self, count: int) -> None:
        self._numexpr.set_num_threads(count)

    def allowed(self, count: int) -> int:
        return self.within_maximum(super().allowed(count), "NUMEXPR_MAX_THREADS")


class NumExpr(Runtime):
    """The numexpr runtime, which sizes itself by the host, whatever the affinity."""

    name = knob = package = "numexpr"
    knob_help = "Threads of numexpr"
    threads_file = r"/numexpr/interpreter[^/]*$"
    has_own_threads = caller_waits = True
    most_threads = 64
    stock_threads = min(os.cpu_count() or 1, 16)

    variables = r"NUMEXPR_\w*THREAD\w*"
    count_variables = {"NUMEXPR_NUM_THREADS": knob}
    follows = "OMP_NUM_THREADS"
    syntax = {"NUMEXPR_NUM_THREADS": COUNT, "NUMEXPR_MAX_THREADS": None}

    def in_package(self, module: Any) -> Pool | None:
        return _NumExprPool(module) if hasattr(module, "nthreads") else None
