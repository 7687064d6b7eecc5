"""BLIS, a BLAS library."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from .controllers import Controller
from .native import NativePool
from .openmp import OPENMP
from .pool import Pool
from .runtime import COUNT, Runtime


class Blis(Runtime):
    """The BLIS runtime, which is built either on OpenMP's threads or on its own."""

    name = internal_api = "blis"
    knob = "blas"
    threads_file = r"/libblis[^/]*$"

    variables = r"BLIS_\w+"
    count_variables = {"BLIS_NUM_THREADS": knob}
    follows = "OMP_NUM_THREADS"
    stock_threads = 1
    kernel_variables = ("BLIS_ARCH_TYPE",)
    syntax = {"BLIS_NUM_THREADS": COUNT}

    def in_library(self, controller: Controller) -> Pool | None:
        pool = NativePool(self.pool_name(controller.filepath), self.knob, controller)
        pool.hangs_after_fork = controller.threading_layer == "openmp"
        return pool

    def takes_variables(self, libraries: Collection[str]) -> bool:
        return self.is_among(libraries)

    def spins(self, environ: Mapping[str, str]) -> bool:
        return OPENMP.spins(environ)
