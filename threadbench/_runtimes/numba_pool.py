"""numba's pool for parallel loops."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from threadbench._runtimes.pool import Control, Pool, warn_once


class NumbaPool(Pool):
    library = knob = "numba"

    def __init__(self, numba: Any, others: list[Control]) -> None:
        self.numba, self._others = numba, others
        self.version, self.path = numba.__version__, str(Path(numba.__file__).parent)
        self.maximum: int = numba.config.NUMBA_NUM_THREADS
        self._layer: Any = import_module("numba.np.ufunc.parallel")

    def _started(self) -> bool:
        return bool(getattr(self._layer, "_is_initialized", True))

    def get(self) -> int:
        # Asking numba would start its threads, which a program that forks later may not survive.
        return int(self.numba.get_num_threads()) if self._started() else self.maximum

    def allowed(self, count: int) -> int:
        if count > self.maximum:
            warn_once(
                f"numba cannot run {count} threads: its maximum is {self.maximum};"
                " set NUMBA_NUM_THREADS before Python starts to raise it"
            )
        return min(count, self.maximum)

    def set(self, count: int) -> None:
        if not self._started():
            if count == self.maximum:
                return
            # Starting numba's threads writes to the OpenMP count, which may be torch's.
            others = (pool for pool in self._others if isinstance(pool, Pool))
            counts = [(pool, pool.get()) for pool in others if pool.knob in ("intra_op", "openmp")]
            self.numba.get_num_threads()
            for pool, previous in counts:
                pool.set(previous)
        self.numba.set_num_threads(count)


def find(others: list[Control]) -> NumbaPool | None:
    numba = sys.modules.get("numba")
    return NumbaPool(numba, others) if hasattr(numba, "set_num_threads") else None
