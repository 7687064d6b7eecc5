"""FlexiBLAS, which Fedora and many clusters put in front of their BLAS."""

from __future__ import annotations

from .controllers import Controller
from .native import pool_by_trial
from .pool import Pool
from .runtime import Runtime


class FlexiBlas(Runtime):
    """The BLAS behind it has the threads, and reads the variables."""

    name = internal_api = "flexiblas"
    knob = "blas"

    def in_library(self, controller: Controller) -> Pool | None:
        """Its backend decides whether a count is one thread's or the whole process's."""
        return pool_by_trial(self.pool_name(controller.filepath), self.knob, controller)
