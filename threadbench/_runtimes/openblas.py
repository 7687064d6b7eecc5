"""OpenBLAS, which the NumPy and SciPy wheels each bring a copy of."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from .native import NativePool, SharedLibrary
from .openmp import OpenMpPool
from .pool import Pool, SharedPool
from .reading import Reading
from .runtime import COUNT, Conflict, Runtime, Syntax, counts_differ, number_in

_ON_OPENMP = 2  # as openblas_get_parallel says it
_TIMEOUT = "OPENBLAS_THREAD_TIMEOUT"  # idle threads spin for 2 to this power of cycles


class _OwnThreads(SharedPool, NativePool):
    """OpenBLAS on its own threads, as in the wheels: one count for the process."""

    getter = "openblas_get_num_threads"
    setter = "openblas_set_num_threads"

    def __init__(self, name: str, knob: str, file: SharedLibrary) -> None:
        SharedPool.__init__(self)
        NativePool.__init__(self, name, knob, file)
        built_for = re.search("MAX_THREADS=([0-9]+)", file.text("openblas_get_config") or "")
        self.get = self._get  # type: ignore[method-assign]  # every scope calls these
        self.set = self._set  # type: ignore[method-assign]
        self.maximum = int(built_for[1]) if built_for else None

    def idle(self) -> list[Reading]:
        timeout = self.file.function("openblas_thread_timeout")
        if timeout is None:
            return []
        return [Reading(self.library, "wait", {4: "sleep", 30: "spin"}.get(timeout(), "default"))]


class OpenBlas(Runtime):
    """Built on its own threads, or on OpenMP's, whose count it then takes."""

    name = "openblas"
    knob = "blas"
    knob_help = "Threads of each BLAS that torch does not use"
    files = ("libopenblas", "libscipy_openblas")
    threads_file = r"/lib(scipy_)?openblas[^/]*$"
    has_own_threads = True

    variables = r"(OPENBLAS|GOTO)_\w+"
    count_variables = {"OPENBLAS_NUM_THREADS": knob}
    follows = "OMP_NUM_THREADS"
    idle_variables = {"sleep": {_TIMEOUT: "4"}, "spin": {_TIMEOUT: "30"}}
    kernel_variables = ("OPENBLAS_CORETYPE",)
    syntax = {
        "OPENBLAS_NUM_THREADS": COUNT,
        "GOTO_NUM_THREADS": COUNT,
        "OPENBLAS_DEFAULT_NUM_THREADS": None,
        _TIMEOUT: Syntax("[4-9]|[12][0-9]|30", "a number from 4 to 30"),
    }

    def in_library(self, library: SharedLibrary) -> Pool | None:
        threading_layer = library.function("openblas_get_parallel")
        if threading_layer is None:
            return None
        on_openmp = threading_layer() == _ON_OPENMP
        kind = OpenMpPool if on_openmp else _OwnThreads
        pool = kind(self.pool_name(library.path), self.knob, library)
        pool.hangs_after_fork = on_openmp
        version = re.match(r"OpenBLAS (\S+)", library.text("openblas_get_config") or "")
        pool.version = version[1] if version else None
        pool.kernel = library.text("openblas_get_corename")
        return pool

    def spins(self, environ: Mapping[str, str]) -> bool:
        return (number_in(environ, _TIMEOUT) or 30) >= 15

    def conflicts(self, environ: Mapping[str, str], libraries: Collection[str]) -> list[Conflict]:
        rivals = "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"
        return [Conflict(*rivals, "OpenBLAS")] if counts_differ(environ, *rivals) else []
