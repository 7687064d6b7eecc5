"""numba's pool for parallel loops."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Any

from .pool import Pool, in_process
from .runtime import COUNT, Runtime


class NumbaPool(Pool):
    """numba's pool. Each calling thread has its own count, up to a maximum fixed at start-up."""

    library = knob = "numba"
    own_call = "`numba.set_num_threads`"

    def __init__(self, numba: Any) -> None:
        self.numba = numba
        self.version = numba.__version__
        self.path = str(Path(numba.__file__).parent)
        self.maximum: int = numba.config.NUMBA_NUM_THREADS
        self._layer: Any = import_module("numba.np.ufunc.parallel")

    def _started(self) -> bool:
        return bool(getattr(self._layer, "_is_initialized", True))

    def get(self) -> int:
        # Asking numba would start its threads, which a program that forks later may not survive.
        return int(self.numba.get_num_threads()) if self._started() else self.maximum

    def is_unused(self) -> bool:
        return not self._started()

    def allowed(self, count: int) -> int:
        return self.within_maximum(super().allowed(count), "NUMBA_NUM_THREADS")

    def set(self, count: int) -> None:
        if not self._started():
            if count == self.maximum:
                return
            # Starting numba's threads writes to the OpenMP count, which may be torch's.
            counts = [
                (each, each.get()) for each in in_process if each.knob in ("intra_op", "openmp")
            ]
            self.numba.get_num_threads()
            for pool, previous in counts:
                pool.set(previous)
        self.numba.set_num_threads(count)


class Numba(Runtime):
    """The numba runtime, which starts no thread until a parallel loop runs."""

    name = knob = package = distribution = "numba"
    knob_help = "Threads of numba's parallel loops"
    threads_file = r"/workqueue\.cpython[^/]*$"

    variables = r"NUMBA_\w*THREAD\w*"
    count_variables = {"NUMBA_NUM_THREADS": knob}
    syntax = {"NUMBA_NUM_THREADS": COUNT}

    def in_package(self, module: Any) -> Pool | None:
        return NumbaPool(module) if hasattr(module, "set_num_threads") else None


class Tbb(Runtime):
    """The oneTBB runtime, whose threads numba runs on where oneTBB is installed."""

    name = "libtbb"
    knob = Numba.knob
    threads_file = r"/libtbb[-.][^/]*$"
    has_pool = False
