"""OpenBLAS, which the NumPy and SciPy wheels each bring a copy of."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Collection, Mapping

from .controllers import Controller
from .native import SharedNativePool, function_in
from .openmp import OpenMpPool
from .pool import Pool
from .reading import Reading
from .runtime import COUNT, Conflict, Runtime, Syntax, counts_differ, number_in

_TIMEOUT = "OPENBLAS_THREAD_TIMEOUT"  # idle threads spin for 2 to this power of cycles


class _OwnThreads(SharedNativePool):
    """The pool of an OpenBLAS with its own threads, as in the wheels: one count for the process."""

    def __init__(self, name: str, knob: str, controller: Controller) -> None:
        super().__init__(name, knob, controller)
        # threadpoolctl's setter ignores every thread but the first that has called it.
        self.set = function_in(controller.dynlib, "openblas_set_num_threads")  # type: ignore[method-assign]
        # Every scope reads the count several times, and the controller looks this up each time.
        self.get = function_in(controller.dynlib, "openblas_get_num_threads")  # type: ignore[method-assign]
        if configuration := function_in(controller.dynlib, "openblas_get_config"):
            configuration.restype = ctypes.c_char_p
            built_for = re.search(b"MAX_THREADS=([0-9]+)", configuration())
            self.maximum = int(built_for[1]) if built_for else None

    def idle(self) -> list[Reading]:
        timeout = function_in(self.controller.dynlib, "openblas_thread_timeout")
        if timeout is None:
            return []
        return [Reading(self.library, "wait", {4: "sleep", 30: "spin"}.get(timeout(), "default"))]


class OpenBlas(Runtime):
    """The OpenBLAS runtime, built on its own threads or on OpenMP's, whose count it then takes."""

    name = internal_api = "openblas"
    knob = "blas"
    knob_help = "Threads of each BLAS that torch does not use"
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

    def in_library(self, controller: Controller) -> Pool | None:
        on_openmp = controller.threading_layer == "openmp"
        kind = OpenMpPool if on_openmp else _OwnThreads
        pool = kind(self.pool_name(controller.filepath), self.knob, controller)
        pool.hangs_after_fork = on_openmp
        return pool

    def spins(self, environ: Mapping[str, str]) -> bool:
        return (number_in(environ, _TIMEOUT) or 30) >= 15

    def conflicts(self, environ: Mapping[str, str], libraries: Collection[str]) -> list[Conflict]:
        rivals = "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS"
        return [Conflict(*rivals, "OpenBLAS")] if counts_differ(environ, *rivals) else []
