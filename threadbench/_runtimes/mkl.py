"""Intel's MKL as a library of its own. The copy inside torch is torch's."""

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
    """MKL runs no more threads than cores while it is dynamic. Returns whether that was ended."""
    if library.MKL_Get_Max_Threads() < count and hasattr(library, "MKL_Set_Dynamic"):
        library.MKL_Set_Dynamic(0)
        return True
    return False


def cap_again(library: ctypes.CDLL) -> None:
    library.MKL_Set_Dynamic(1)


class MklPool(NativePool):
    """Each calling thread may have a count of its own, or else follows the global one."""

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
    """Its threads are those of an OpenMP runtime."""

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
