"""Arrow's compute pool. Its I/O pool only waits for files, and is left alone."""

from __future__ import annotations

from typing import Any

from .pool import Pool, SharedPool
from .runtime import Runtime


class _ArrowPool(SharedPool):
    """pyarrow's compute pool, which starts threads as they are needed, up to its count."""

    library = "pyarrow"
    knob = "arrow"
    own_call = "`pyarrow.set_cpu_count`"

    def __init__(self, pyarrow: Any) -> None:
        super().__init__()
        self._pyarrow = pyarrow
        self.version = pyarrow.__version__

    def get(self) -> int:
        return int(self._pyarrow.cpu_count())

    def set(self, count: int) -> None:
        self._pyarrow.set_cpu_count(count)


class Arrow(Runtime):
    """The pyarrow runtime. It has no variable of its own, but starts at OMP_NUM_THREADS."""

    name = package = "pyarrow"
    knob = "arrow"
    knob_help = "Threads of pyarrow's computing"
    threads_file = r"/libarrow\.so[^/]*$"
    has_own_threads = caller_waits = needs_code = True

    def in_package(self, module: Any) -> Pool | None:
        return _ArrowPool(module) if hasattr(module, "set_cpu_count") else None
