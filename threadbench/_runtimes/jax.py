"""JAX, whose XLA pool is sized as the process starts."""

from __future__ import annotations

from collections.abc import Collection

from .._machine import procfs
from .runtime import Runtime, Sizing


class Jax(Runtime):
    """The JAX runtime, which is measured as a backend and sized by a variable at start-up."""

    name = distribution = "jax"
    sizing = Sizing.START_UP
    count_variables = {"PJRT_NPROC": "intra_op"}

    def takes_variables(self, libraries: Collection[str]) -> bool:
        return self.is_among(libraries)

    @staticmethod
    def counts() -> dict[str, int]:
        return {"intra_op": sum("XLAEigen" in name for name in procfs.thread_names().values())}
