"""Intel's MKL as a separate library. The copy linked into torch is handled in ``torch.py``."""

from __future__ import annotations

import ctypes
from collections.abc import Collection, Mapping
from typing import Any

from .controllers import Controller
from .native import NativePool
from .openmp import OPENMP
from .pool import Pool
from .runtime import COUNT, Runtime


def uncap(library: ctypes.CDLL, count: int) -> bool:
    """Turn off MKL's dynamic mode if it prevents ``count`` threads, and return True if so.

    In dynamic mode MKL runs no more threads than there are cores.
    """
    if library.MKL_Get_Max_Threads() < count and hasattr(library, "MKL_Set_Dynamic"):
        library.MKL_Set_Dynamic(0)
        return True
    return False


def cap_again(library: ctypes.CDLL) -> None:
    library.MKL_Set_Dynamic(1)


class MklPool(NativePool):
    """MKL's pool, in which each calling thread has its own count or else follows the global one."""

    def swap(self, value: int, owner: int) -> Any:
        count = self.allowed(value)
        # Zero, which stands for the global count, has to be put back as zero.
        previous = self.controller.set_num_threads(int(count))
        uncapped = self.get() < count and uncap(self.controller.dynlib, count)
        self.change(count)
        return previous, uncapped

    def restore(self, saved: Any, owner: int) -> None:
        previous, uncapped = saved
        super().restore(previous, owner)
        if uncapped:
            cap_again(self.controller.dynlib)


class Mkl(Runtime):
    """The MKL runtime, whose threads belong to an OpenMP runtime."""

    name = internal_api = "mkl"
    knob = "blas"
    threads_file = r"/libmkl_(rt|core)[^/]*$"

    variables = r"MKL_\w+"
    count_variables = {"MKL_NUM_THREADS": knob}
    follows = "OMP_NUM_THREADS"
    beyond_cores = {"MKL_DYNAMIC": "FALSE"}
    kernel_variables = ("MKL_ENABLE_INSTRUCTIONS", "MKL_CBWR")
    syntax = {"MKL_NUM_THREADS": COUNT, "MKL_DOMAIN_NUM_THREADS": None}

    def in_library(self, controller: Controller) -> Pool | None:
        pool = MklPool(self.pool_name(controller.filepath), self.knob, controller)
        pool.hangs_after_fork = controller.threading_layer == "gnu"
        return pool

    def takes_variables(self, libraries: Collection[str]) -> bool:
        return self.is_among(libraries) and "torch" not in libraries  # which would read it too

    def spins(self, environ: Mapping[str, str]) -> bool:
        return OPENMP.spins(environ)
