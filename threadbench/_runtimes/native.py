"""OpenBLAS, MKL, BLIS and OpenMP libraries. threadpoolctl finds them; limits are set directly.

threadpoolctl's own setters are slower, and drop an OpenBLAS limit that a second thread asks for.
"""

from __future__ import annotations

import ctypes
import re
from pathlib import Path
from typing import Any

from threadbench._runtimes.injected import _threadbench_probe as probe
from threadbench._runtimes.pool import Pool, Shared


def address(library: ctypes.CDLL, name: str) -> int | None:
    """Where a function lives, looked up in a library and those it links to."""
    function = getattr(library, name, None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


class NativePool(Pool):
    """Any library that threadpoolctl can control, such as an OpenMP runtime or FlexiBLAS."""

    def __init__(self, controller: Any) -> None:
        self.controller = controller
        self.path, self.version = controller.filepath, controller.version
        self.kernel = getattr(controller, "architecture", None)
        self.knob = "openmp" if controller.user_api == "openmp" else "blas"
        self.library = controller.prefix if self.knob == "openmp" else controller.internal_api
        bundle = Path(controller.filepath).parent.name
        if bundle.endswith(".libs"):  # a wheel's private copy
            self.library += f" ({bundle.removesuffix('.libs')})"
        layer = getattr(controller, "threading_layer", None)
        self.hangs_after_fork = controller.prefix == "libgomp" or layer in ("gnu", "openmp")

    def get(self) -> int:
        return int(self.controller.get_num_threads())

    def set(self, count: int) -> None:
        self.controller.set_num_threads(count)


class OpenMP(NativePool):
    """An OpenMP runtime, or an OpenBLAS that takes its count from one."""

    def get(self) -> int:
        return int(self.controller.dynlib.omp_get_max_threads())

    def set(self, count: int) -> None:
        self.controller.dynlib.omp_set_num_threads(count)


class Mkl(NativePool):
    def get(self) -> int:
        return int(self.controller.dynlib.MKL_Get_Max_Threads())

    def set(self, count: int) -> None:
        self.controller.dynlib.MKL_Set_Num_Threads_Local(count)

    def swap(self, value: int, owner: int) -> Any:
        # Zero, for a thread that follows the global count, has to be put back as zero.
        previous = self.controller.dynlib.MKL_Set_Num_Threads_Local(0)
        self.change(self.allowed(value))
        return previous


class OpenBlas(Shared, NativePool):
    """OpenBLAS on its own threads, as in the NumPy and SciPy wheels: one count for the process."""

    def __init__(self, controller: Any) -> None:
        Shared.__init__(self)
        NativePool.__init__(self, controller)
        self._get = self.function("openblas_get_num_threads")
        self._set = self.function("openblas_set_num_threads")
        self._original = 0
        if configuration := self.function("openblas_get_config"):
            configuration.restype = ctypes.c_char_p
            if built_for := re.search(rb"MAX_THREADS=([0-9]+)", configuration()):
                self.maximum = int(built_for[1])

    def function(self, name: str) -> Any:
        return probe.function(self.controller.dynlib, name)

    def get(self) -> int:
        return int(self._get())

    def set(self, count: int) -> None:
        self._set(count)

    def remember(self) -> None:
        self._original = self._get()

    def settle(self) -> None:
        if not self.claims:
            if self._get() != self._original:
                self._set(self._original)
        elif (count := min(self.claims.values())) != self._get():
            self.change(count)


def _adapter(controller: Any) -> type[NativePool]:
    if controller.user_api == "openmp":
        return OpenMP
    if controller.internal_api == "openblas":
        return OpenMP if controller.threading_layer == "openmp" else OpenBlas
    return Mkl if controller.internal_api == "mkl" else NativePool


def find(known: set[str]) -> list[NativePool]:
    """A pool for each loaded library whose path is not ``known``."""
    import threadpoolctl

    controllers = threadpoolctl.ThreadpoolController().lib_controllers
    pools = (_adapter(each)(each) for each in controllers if each.filepath not in known)
    return sorted(pools, key=lambda pool: pool.library)
