"""BLIS."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from .native import NativePool, SharedLibrary
from .openmp import OPENMP
from .pool import Pool
from .runtime import COUNT, Runtime


class _BlisPool(NativePool):
    """One copy of BLIS."""

    getter = "bli_thread_get_num_threads"
    setter = "bli_thread_set_num_threads"


class Blis(Runtime):
    """Built on OpenMP's threads or on its own."""

    name = "blis"
    knob = "blas"
    files = ("libblis",)
    threads_file = r"/libblis[^/]*$"

    variables = r"BLIS_\w+"
    count_variables = {"BLIS_NUM_THREADS": knob}
    follows = "OMP_NUM_THREADS"
    stock_threads = 1
    kernel_variables = ("BLIS_ARCH_TYPE",)
    syntax = {"BLIS_NUM_THREADS": COUNT}

    def in_library(self, library: SharedLibrary) -> Pool | None:
        if not library.function(_BlisPool.setter):
            return None
        pool = _BlisPool(self.pool_name(library.path), self.knob, library)
        pool.version = library.text("bli_info_get_version_str")
        if architecture := library.function("bli_arch_query_id"):
            pool.kernel = library.text("bli_arch_string", architecture())
        on_openmp = library.function("bli_info_get_enable_openmp")
        pool.hangs_after_fork = bool(on_openmp and on_openmp())
        return pool

    def takes_variables(self, libraries: Collection[str]) -> bool:
        return self.is_among(libraries)

    def spins(self, environ: Mapping[str, str]) -> bool:
        return OPENMP.spins(environ)
