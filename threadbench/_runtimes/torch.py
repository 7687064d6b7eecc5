"""torch's intra-op pool: its OpenMP count and that of the MKL linked into it.

``torch.set_num_threads`` would also change the default of every thread started later, and clear
oneDNN's cache. Where the two counts can be set directly, for the calling thread alone, they are.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from .._machine import procfs
from .mkl import Mkl, MklPool, cap_again, uncap
from .native import SharedLibrary
from .openmp import OPENMP, OpenMpPool
from .pool import Pool
from .reading import Reading
from .runtime import Conflict, Runtime, counts_differ


class TorchPool(Pool):
    """Each calling thread has its own counts."""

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
        self._file: SharedLibrary | None = None
        for path in Path(self.path, "lib").glob("libtorch_cpu.*"):
            with contextlib.suppress(OSError):
                self._file = SharedLibrary(str(path))
        self._set_openmp: Any = self._file and self._file.function(OpenMpPool.setter)
        self._set_mkl: Any = self._file and self._file.function(MklPool.setter)
        self._get_mkl: Any = self._file and self._file.function(MklPool.getter)
        if not torch.backends.openmp.is_available() or (
            torch.backends.mkl.is_available() and not self._set_mkl
        ):
            self._set_openmp = self._set_mkl = None

    def owns(self, other: Pool) -> bool:
        if self._file is None or not isinstance(other, (OpenMpPool, MklPool)):
            return False
        return self._file.address(other.setter) == other.file.address(other.setter)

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
        of_mkl = [Reading("mkl (torch)", self.knob, self._get_mkl())] if self._get_mkl else []
        return super().observe() + of_mkl


class Torch(Runtime):
    """The intra-op pool. The inter-op pool is fixed at start-up, by ``fix_inter_op``."""

    name = package = distribution = "torch"
    knob = "intra_op"
    knob_help = "Threads inside one torch operation, its MKL included"
    threads_file = r"/torch(/lib|\.libs)/lib([gi]?omp5?[-.]|openblas|mkl_)[^/]*$"
    has_own_threads = True

    variables = r"(DNNL|ONEDNN)_\w+|ATEN_CPU_CAPABILITY"
    count_variables = {"OMP_NUM_THREADS": knob, "MKL_NUM_THREADS": knob}  # the second comes first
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
    """Whether torch has started that pool, which it does only when work is forked."""
    names = procfs.thread_names().values()
    return not names or any(name.lower().replace("_", "") == "ptthreadpool" for name in names)


def fix_inter_op(torch: Any, count: int) -> None:
    def keep(asked: int) -> None:  # torch would raise on the program's own call, as a second one
        if asked != count:
            print(f"threadbench: inter_op stays {count}, not {asked}", file=sys.stderr)

    torch.set_num_interop_threads(count)
    torch.set_num_interop_threads = keep


def carry_modes() -> Callable[[], contextlib.AbstractContextManager[Any]]:
    """A context that gives another thread the calling thread's gradient mode."""
    torch = sys.modules.get("torch")
    if torch is None or torch.is_grad_enabled():
        return contextlib.nullcontext
    return torch.inference_mode if torch.is_inference_mode_enabled() else torch.no_grad  # type: ignore[no-any-return]
