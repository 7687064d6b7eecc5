"""FlexiBLAS, which Fedora and many clusters put in front of their BLAS."""

from __future__ import annotations

import ctypes

from .native import NativePool, SharedLibrary
from .pool import Pool
from .runtime import Runtime


class _FlexiBlasPool(NativePool):
    """It passes a count on to the BLAS behind it."""

    getter = "flexiblas_get_num_threads"
    setter = "flexiblas_set_num_threads"


class FlexiBlas(Runtime):
    """The BLAS behind it has the threads, and reads the variables."""

    name = "flexiblas"
    knob = "blas"
    files = ("libflexiblas",)

    def in_library(self, library: SharedLibrary) -> Pool | None:
        if not library.function(_FlexiBlasPool.setter):
            return None
        pool = _FlexiBlasPool(self.pool_name(library.path), self.knob, library)
        if version := library.function("flexiblas_get_version"):
            parts = [ctypes.c_int() for _ in range(3)]
            version(*map(ctypes.byref, parts))
            pool.version = ".".join(str(part.value) for part in parts)
        return pool
