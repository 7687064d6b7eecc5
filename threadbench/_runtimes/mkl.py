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


class MklPool(NativePool):
    """Each calling thread may have a count of its own, or else follows the global one."""

    getter = "MKL_Get_Max_Threads"
    setter = "MKL_Set_Num_Threads_Local"

    def swap(self, value: int, owner: int) -> Any:
        previous = self._set(0)  # zero, for the global count, has to be put back as zero
        self.change(self.allowed(value))
        return previous


class Mkl(Runtime):
    """Its threads are those of an OpenMP runtime."""

    name = "mkl"
    knob = "blas"
    files = ("libmkl_rt",)
    threads_file = r"/libmkl_(rt|core)[^/]*$"

    variables = r"MKL_\w+"
    count_variables = {"MKL_NUM_THREADS": knob}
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
