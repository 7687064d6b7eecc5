"""OpenMP runtimes other than torch's: GNU's, Intel's and LLVM's."""

from __future__ import annotations

import ctypes
import os
import re
import stat
from collections.abc import Collection, Mapping

from .controllers import Controller
from .native import NativePool, bundle_of, function_in
from .pool import Pool
from .reading import Reading
from .runtime import COUNT, Conflict, Runtime, Syntax, number_in

# GNU OpenMP has no other way to tell its wait policy than to print it as it loads.
SHOW_BANNER = {"OMP_DISPLAY_ENV": "verbose"}
_BANNER = r"(?s)\n?OPENMP DISPLAY ENVIRONMENT BEGIN.*?OPENMP DISPLAY ENVIRONMENT END\n"
_SPINS_FOR_EVER = 10**10
_FILES = ("libgomp", "libiomp", "libomp")
_NO_LIMIT = 2**31 - 1


def without_banner(text: str) -> str:
    return re.sub(_BANNER, "", text)


def _idle_in_banner() -> str | None:
    """Return GNU OpenMP's wait policy, from the settings that it printed to standard error.

    Return None unless standard error is a readable file that holds them.
    """
    try:
        printed = os.pread(2, 1 << 20, 0) if stat.S_ISREG(os.fstat(2).st_mode) else b""
    except OSError:
        return None
    spins = [int(count) for count in re.findall(rb"GOMP_SPINCOUNT = '([0-9]+)'", printed)]
    if not spins:
        return None
    return "sleep" if not max(spins) else "spin" if min(spins) >= _SPINS_FOR_EVER else "default"


def thread_limit(library: ctypes.CDLL) -> int | None:
    """The most threads that OMP_THREAD_LIMIT allows, whatever count is set."""
    ask = function_in(library, "omp_get_thread_limit")
    return limit if ask and (limit := int(ask())) < _NO_LIMIT else None


def team_size(library: ctypes.CDLL, count: int) -> int | None:
    """Return how many threads OpenMP really runs when it is asked for ``count``.

    Return None if OMP_DYNAMIC lets the runtime choose fewer.
    """
    count = min(count, thread_limit(library) or count)
    is_dynamic = function_in(library, "omp_get_dynamic")
    return None if count > 1 and is_dynamic and is_dynamic() else count


class OpenMpPool(NativePool):
    """The pool of one loaded OpenMP library. Each calling thread has its own count."""

    def __init__(self, name: str, knob: str, controller: Controller) -> None:
        super().__init__(name, knob, controller)
        self.maximum = thread_limit(controller.dynlib)

    def allowed(self, count: int) -> int:
        return self.within_maximum(super().allowed(count), "OMP_THREAD_LIMIT")

    def observe(self) -> list[Reading]:
        return [Reading(self.library, self.knob, team_size(self.controller.dynlib, self.get()))]

    def idle(self) -> list[Reading]:
        if blocktime := function_in(self.controller.dynlib, "kmp_get_blocktime"):
            policy = {0: "sleep", 2**31 - 1: "spin"}.get(blocktime(), "default")
            return [Reading(self.library, "wait", policy)]
        return [Reading(self.library, "wait", _idle_in_banner())]


class OpenMp(Runtime):
    """The OpenMP runtime.

    Its pools are named after their files, as in ``libgomp (scikit_learn)``.
    """

    name = internal_api = "openmp"
    knob = "openmp"
    knob_help = "Threads of each OpenMP runtime that torch does not use"
    threads_file = r"/lib[gi]?omp5?[-.][^/]*$"
    has_own_threads = True

    variables = r"(?!KMP_DUPLICATE_LIB_OK)(G?OMP|KMP)_\w+"  # libraries set that one as they load
    count_variables = {"OMP_NUM_THREADS": knob}
    # GOMP_SPINCOUNT and KMP_BLOCKTIME overrule the policy, so a user's values must be replaced.
    idle_variables = {
        "sleep": {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "0", "KMP_BLOCKTIME": "0"},
        "spin": {
            "OMP_WAIT_POLICY": "ACTIVE",
            "GOMP_SPINCOUNT": "infinite",
            "KMP_BLOCKTIME": "infinite",
        },
    }
    syntax = {
        "OMP_NUM_THREADS": Syntax(rf"{COUNT.pattern}(\s*,\s*{COUNT.pattern})*", COUNT.words),
        "OMP_THREAD_LIMIT": COUNT,
        "OMP_WAIT_POLICY": Syntax("active|passive", "ACTIVE or PASSIVE"),
        "OMP_DYNAMIC": Syntax("true|false", "true or false"),
        "OMP_PROC_BIND": Syntax(
            r"true|false|((master|primary|close|spread)\s*,?\s*)+", "true, false, close or spread"
        ),
        "GOMP_SPINCOUNT": Syntax("infinite|infinity|[0-9]+[kmgt]?", "a number or INFINITE"),
    }

    def in_library(self, controller: Controller) -> Pool | None:
        pool = OpenMpPool(self.pool_name(controller.filepath), self.knob, controller)
        pool.hangs_after_fork = pool.library.startswith("libgomp")
        return pool

    def has(self, library: str) -> bool:
        return library.startswith(_FILES)

    def pool_name(self, path: str) -> str:
        return next(filter(os.path.basename(path).startswith, _FILES)) + bundle_of(path)

    def is_apart_from(self, libraries: Collection[str]) -> bool:
        return "torch" not in libraries  # which reads the same variable

    def spins(self, environ: Mapping[str, str]) -> bool:
        is_passive = environ.get("OMP_WAIT_POLICY", "").lower() == "passive"
        return not is_passive and environ.get("GOMP_SPINCOUNT") != "0"

    def conflicts(self, environ: Mapping[str, str], libraries: Collection[str]) -> list[Conflict]:
        conflicts = []
        most = number_in(environ, "OMP_THREAD_LIMIT")
        if most and (number_in(environ, "OMP_NUM_THREADS") or 0) > most:
            conflicts.append(Conflict("OMP_THREAD_LIMIT", "OMP_NUM_THREADS", "OpenMP"))
        policy = environ.get("OMP_WAIT_POLICY", "").lower()
        spins = environ.get("GOMP_SPINCOUNT")
        if spins and policy == ("active" if spins == "0" else "passive"):
            conflicts.append(Conflict("GOMP_SPINCOUNT", "OMP_WAIT_POLICY", "GNU OpenMP"))
        return conflicts


OPENMP = OpenMp()
