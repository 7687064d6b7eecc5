"""FlexiBLAS, which Fedora and many clusters put in front of their BLAS."""

from __future__ import annotations

from .controllers import Controller
from .native import pool_by_trial
from .pool import Pool
from .runtime import Runtime


class FlexiBlas(Runtime):
    """The FlexiBLAS runtime. The BLAS behind it owns the threads and reads the variables."""

    name = internal_api = "flexiblas"
    knob = "blas"

    def in_library(self, controller: Controller) -> Pool | None:
        """Return FlexiBLAS's pool. Its backend decides if a count is per thread or per process."""
        return pool_by_trial(self.pool_name(controller.filepath), self.knob, controller)
