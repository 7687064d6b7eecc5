"""torch's intra-op pool: its OpenMP count and that of the MKL linked into it.

Where possible, the two counts are set directly, for the calling thread alone.
``torch.set_num_threads`` would also change the default of every thread started later, and clear
oneDNN's cache.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from .._machine import procfs
from .mkl import Mkl, MklPool, cap_again, uncap
from .openmp import OPENMP, OpenMpPool, team_size, thread_limit
from .pool import Pool
from .reading import Reading
from .runtime import MAX_COUNT, Conflict, Runtime, counts_differ

_UNLIKELY_COUNT = 1021


def _address(function: Any) -> int | None:
    return function and ctypes.cast(function, ctypes.c_void_p).value


class TorchPool(Pool):
    """torch's intra-op pool, in which each calling thread has its own OpenMP and MKL counts."""

    library = "torch"
    knob = "intra_op"
    hangs_after_fork = True
    own_call = "`torch.set_num_threads`"

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.version = str(torch.__version__)
        self.path = str(Path(torch.__file__).parent)
        capability = getattr(getattr(torch.backends, "cpu", None), "get_cpu_capability", None)
        self.kernel = capability and capability()  # a user's torch may be too old to say
        # This also runs torch's lazy set-up of a new thread, which would overwrite a limit later.
        self._get: Callable[[], int] = torch.get_num_threads
        # threadpoolctl cannot reach an MKL that is linked into torch. Looking a name up in torch's
        # extension module searches the libraries that it needs, wherever they are installed.
        self._file: ctypes.CDLL | None = None
        with contextlib.suppress(OSError, AttributeError):
            self._file = ctypes.CDLL(torch._C.__file__, os.RTLD_NOLOAD)
        self._set_openmp: Any = getattr(self._file, "omp_set_num_threads", None)
        self._set_mkl: Any = getattr(self._file, "MKL_Set_Num_Threads_Local", None)
        self._get_mkl: Any = getattr(self._file, "MKL_Get_Max_Threads", None)
        self.maximum = thread_limit(self._file) if self._file else None
        if not torch.backends.openmp.is_available() or (
            torch.backends.mkl.is_available() and not self._set_mkl
        ):
            self._set_openmp = self._set_mkl = None

    def owns(self, other: Pool) -> bool:
        if isinstance(other, OpenMpPool):
            ours, theirs = (
                _address(getattr(each, "omp_set_num_threads", None))
                for each in (self._file, other.controller.dynlib)
            )
            return ours is not None and ours == theirs
        return isinstance(other, MklPool) and bool(self._set_mkl) and self._shares_count(other)

    def _shares_count(self, other: MklPool) -> bool:
        """Whether another loaded MKL writes to the same thread count as torch's MKL.

        MKL's interface libraries each have a setter, and may all write to one count.
        """
        self._get()
        ours = self._set_mkl(_UNLIKELY_COUNT)
        theirs = other.controller.set_num_threads(0)
        other.controller.set_num_threads(theirs)
        self._set_mkl(ours)
        return bool(theirs == _UNLIKELY_COUNT)

    def allowed(self, count: int) -> int:
        return self.within_maximum(super().allowed(count), "OMP_THREAD_LIMIT")

    def get(self) -> int:
        return self._get()

    def set(self, count: int) -> None:
        if self._set_openmp:
            self._set_openmp(count)
        elif self.get() != count:
            self.torch.set_num_threads(count)

    def swap(self, value: int, owner: int) -> Any:
        previous = self._get()
        count = self.allowed(value)
        self.set(count)
        if not (self._set_mkl and self._file):
            return previous, None, False
        return previous, self._set_mkl(count), count > previous and uncap(self._file, count)

    def restore(self, saved: Any, owner: int) -> None:
        openmp, mkl, uncapped = (1, 1, False) if self.forked else saved
        self.set(openmp)
        if self._set_mkl:
            self._set_mkl(mkl)
        if uncapped and self._file:
            cap_again(self._file)

    def observe(self) -> list[Reading]:
        in_mkl = self._get_mkl and min(self._get_mkl(), self.maximum or MAX_COUNT)
        of_mkl = [Reading("mkl (torch)", self.knob, in_mkl)] if in_mkl else []
        count = team_size(self._file, self.get()) if self._file else self.get()
        return [Reading(self.library, self.knob, count), *of_mkl]


class Torch(Runtime):
    """The torch runtime, which sizes the intra-op pool.

    The inter-op pool is fixed at start-up, by ``fix_inter_op``.
    """

    name = package = distribution = "torch"
    knob = "intra_op"
    knob_help = "Threads inside one torch operation, its MKL included"
    threads_file = r"/torch(/lib|\.libs)/lib([gi]?omp5?[-.]|openblas|mkl_)[^/]*$"
    has_own_threads = True

    variables = r"(DNNL|ONEDNN)_\w+|ATEN_CPU_CAPABILITY"
    count_variables = {"OMP_NUM_THREADS": knob, "MKL_NUM_THREADS": knob}  # MKL's takes priority
    follows = "OMP_NUM_THREADS"
    beyond_cores = Mkl.beyond_cores
    idle_variables = OPENMP.idle_variables
    kernel_variables = ("ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")

    def in_package(self, module: Any) -> Pool | None:
        backends = getattr(module, "backends", None)
        is_loaded = hasattr(backends, "mkl") and hasattr(backends, "openmp")
        is_loading = getattr(module.__spec__, "_initializing", False)
        return (
            TorchPool(module)
            if is_loaded and (hasattr(backends, "cpu") or not is_loading)
            else None
        )

    def pool_name(self, path: str) -> str:
        return self.name

    def spins(self, environ: Mapping[str, str]) -> bool:
        return OPENMP.spins(environ)

    def conflicts(self, environ: Mapping[str, str], libraries: Collection[str]) -> list[Conflict]:
        rivals = "MKL_NUM_THREADS", "OMP_NUM_THREADS"
        differ = self.is_among(libraries) and counts_differ(environ, *rivals)
        return [Conflict(*rivals, self.name)] if differ else []


def inter_op_threads() -> int | None:
    torch = sys.modules.get("torch")
    return None if torch is None else int(torch.get_num_interop_threads())


def uses_inter_op() -> bool:
    """Whether torch has started its inter-op pool, which it does only when work is forked."""
    names = procfs.thread_names().values()
    return not names or any(name.lower().replace("_", "") == "ptthreadpool" for name in names)


def fix_inter_op(torch: Any, count: int) -> None:
    def keep(asked: int) -> None:  # torch would raise on the program's own call, as a second one
        if asked != count:
            print(f"threadbench: inter_op stays {count}, not {asked}", file=sys.stderr)

    torch.set_num_interop_threads(count)
    torch.set_num_interop_threads = keep


def carry_modes() -> Callable[[], contextlib.AbstractContextManager[Any]]:
    """Return a context factory that gives another thread the calling thread's gradient mode."""
    torch = sys.modules.get("torch")
    if torch is None or torch.is_grad_enabled():
        return contextlib.nullcontext
    return torch.inference_mode if torch.is_inference_mode_enabled() else torch.no_grad  # type: ignore[no-any-return]
