"""Intel's MKL as a library of its own. The copy inside torch is torch's."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Collection, Mapping
from typing import Any

from .native import NativePool, SharedLibrary
from .openmp import OPENMP
from .pool import Pool
from .runtime import COUNT, Runtime

_ON_GNU_OPENMP = 3  # MKL_THREADING_GNU


def uncap(file: SharedLibrary, count: int) -> bool:
    """MKL runs no more threads than cores while it is dynamic. Returns whether that was ended."""
    is_capped = file.function(MklPool.getter)() < count
    if is_capped and (set_dynamic := file.function("MKL_Set_Dynamic")):
        set_dynamic(0)
        return True
    return False


def cap_again(file: SharedLibrary) -> None:
    file.function("MKL_Set_Dynamic")(1)


class MklPool(NativePool):
    """Each calling thread may have a count of its own, or else follows the global one."""

    getter = "MKL_Get_Max_Threads"
    setter = "MKL_Set_Num_Threads_Local"

    def swap(self, value: int, owner: int) -> Any:
        count = self.allowed(value)
        previous = self._set(count)  # zero, for the global count, has to be put back as zero
        uncapped = self.get() < count and uncap(self.file, count)
        self.change(count)
        return previous, uncapped

    def restore(self, saved: Any, owner: int) -> None:
        previous, uncapped = saved
        super().restore(previous, owner)
        if uncapped:
            cap_again(self.file)


class Mkl(Runtime):
    """Its threads are those of an OpenMP runtime."""

    name = "mkl"
    knob = "blas"
    files = ("libmkl_rt",)
    threads_file = r"/libmkl_(rt|core)[^/]*$"

    variables = r"MKL_\w+"
    count_variables = {"MKL_NUM_THREADS": knob}
    beyond_cores = {"MKL_DYNAMIC": "FALSE"}
    kernel_variables = ("MKL_ENABLE_INSTRUCTIONS", "MKL_CBWR")
    syntax = {"MKL_NUM_THREADS": COUNT, "MKL_DOMAIN_NUM_THREADS": None}

    def in_library(self, library: SharedLibrary) -> Pool | None:
        pool = MklPool(self.pool_name(library.path), self.knob, library)
        banner = ctypes.create_string_buffer(256)
        library.function("MKL_Get_Version_String")(banner, len(banner))
        version = re.search(r"Version (\S+)", banner.value.decode())
        pool.version = version[1] if version else None
        # A layer that does not exist changes nothing, and the one in use is returned.
        pool.hangs_after_fork = library.function("MKL_Set_Threading_Layer")(-1) == _ON_GNU_OPENMP
        return pool

    def takes_variables(self, libraries: Collection[str]) -> bool:
        return self.is_among(libraries) and "torch" not in libraries  # which would read it too

    def spins(self, environ: Mapping[str, str]) -> bool:
        return OPENMP.spins(environ)
