"""torch's intra-op pool: its OpenMP count and that of the MKL linked into it.

``torch.set_num_threads`` would also change the default of every thread started later, and clear
oneDNN's cache. Where the two counts can be set directly, for the calling thread alone, they are.
"""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from threadbench._runtimes.native import NativePool, address
from threadbench._runtimes.pool import Pool


class TorchPool(Pool):
    library, knob = "torch", "intra_op"
    hangs_after_fork = True

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.version, self.kernel = str(torch.__version__), torch.backends.cpu.get_cpu_capability()
        self.path = str(Path(torch.__file__).parent)
        self._native: ctypes.CDLL | None = None
        for path in Path(self.path, "lib").glob("libtorch_cpu.*"):
            with contextlib.suppress(OSError):
                self._native = ctypes.CDLL(str(path))
        self._set_openmp: Any = getattr(self._native, "omp_set_num_threads", None)
        self._set_mkl: Any = getattr(self._native, "MKL_Set_Num_Threads_Local", None)
        self._get_mkl: Any = getattr(self._native, "MKL_Get_Max_Threads", None)
        if not torch.backends.openmp.is_available() or (
            torch.backends.mkl.is_available() and not self._set_mkl
        ):
            self._set_openmp = self._set_mkl = None

    def owns(self, pool: NativePool) -> bool:
        """Whether limiting ``pool`` would write to one of torch's own counts."""
        name = "MKL_Set_Num_Threads_Local" if pool.library == "mkl" else "omp_set_num_threads"
        ours = self._native and address(self._native, name)
        return bool(ours) and ours == address(pool.controller.dynlib, name)

    def get(self) -> int:
        # This also runs torch's lazy set-up of a new thread, which would overwrite a limit later.
        return int(self.torch.get_num_threads())

    def set(self, count: int) -> None:
        if self._set_openmp:
            self._set_openmp(count)
        elif self.get() != count:
            self.torch.set_num_threads(count)

    def swap(self, value: int, owner: int) -> Any:
        previous, count = self.get(), self.allowed(value)
        self.set(count)
        return previous, self._set_mkl(count) if self._set_mkl else None

    def restore(self, saved: Any, owner: int) -> None:
        openmp, mkl = (1, 1) if self.forked else saved
        self.set(openmp)
        if self._set_mkl:
            self._set_mkl(mkl)

    def observe(self) -> list[dict[str, Any]]:
        found = super().observe()
        if self._get_mkl:
            found.append({"library": "mkl (torch)", "knob": self.knob, "value": self._get_mkl()})
        return found


def find() -> TorchPool | None:
    torch = sys.modules.get("torch")
    # While torch is still being imported, it lacks some of these.
    parts = [getattr(getattr(torch, "backends", None), n, None) for n in ("cpu", "mkl", "openmp")]
    return TorchPool(torch) if all(parts) else None


def carry_modes() -> Callable[[], contextlib.AbstractContextManager[Any]]:
    """A context that gives another thread the calling thread's gradient mode."""
    torch = sys.modules.get("torch")
    if torch is None or torch.is_grad_enabled():
        return contextlib.nullcontext
    return torch.inference_mode if torch.is_inference_mode_enabled() else torch.no_grad  # type: ignore[no-any-return]
