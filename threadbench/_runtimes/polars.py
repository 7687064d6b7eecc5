"""polars, whose pool is sized once, as it is imported."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from .._machine import procfs
from .._machine.budget import available_parallelism
from .patching import Variable
from .pool import AtMost, Pool, SharedPool, warn_once
from .runtime import COUNT, Runtime, Sizing, number_in

_VARIABLE = "POLARS_MAX_THREADS"


def _size_by_default() -> int:
    return number_in(os.environ, _VARIABLE) or available_parallelism()


class _PolarsPool(SharedPool):
    """polars' pool, whose size is fixed at import.

    ``stock`` is the size that it would have had, and ``sized`` is the size that a scope gave it
    instead.
    """

    library = knob = "polars"

    def __init__(self, polars: Any, sized: int | None) -> None:
        super().__init__()
        self._polars = polars
        self.version = getattr(polars, "__version__", None)
        self.stock = _size_by_default()
        self._sized = sized
        self._size = sized or self.stock
        self._has_started = False
        self._variable = Variable(_VARIABLE)
        self.get()

    def get(self) -> int:
        # Asking would start its threads, after which a forked process hangs in it.
        if not self._has_started and "polars-0" in procfs.thread_names().values():
            self._has_started = True
            self._size = self._polars.thread_pool_size()
        return self._size

    def set(self, count: int) -> None:
        """Do nothing: polars fixes the size of its pool when it is imported."""

    def remember(self) -> None:
        """Do nothing: the size never changes, so there is no state to restore."""

    def settle(self) -> None:
        limit = self.limit
        self._variable.override(limit)  # before version 2 it was read at first use
        if limit and self._size > limit:
            warn_once(self._too_large(limit), self.library)

    def _too_large(self, limit: int) -> str:
        return (
            f"polars keeps its {self._size} threads, as it was imported before the limit of"
            f" {limit}: run `export {_VARIABLE}={limit}` before Python starts"
        )

    def violation(self, wanted: int) -> str | None:
        if self._size > wanted:
            return self._too_large(wanted)
        if type(wanted) is not AtMost and self._sized == wanted < self.stock:
            return (
                f"polars stays at {wanted} of {self.stock} threads, as it was imported inside that"
                f" limit: `import polars` before it, or `export {_VARIABLE}={wanted}` to mean it"
            )
        return None


class Polars(Runtime):
    """The polars runtime. Its streaming engine's threads follow the same count as its main pool."""

    name = knob = package = "polars"
    knob_help = "Threads of polars"
    sizing = Sizing.START_UP
    threads_file = r"/_?polars[^/]*\.so$"
    has_own_threads = caller_waits = True

    count_variables = {_VARIABLE: knob}
    syntax = {_VARIABLE: COUNT}

    _sized: int | None = None

    @contextlib.contextmanager
    def importing(self, count: int) -> Iterator[None]:
        self._sized = min(int(count), _size_by_default()) if type(count) is AtMost else count
        variable = Variable(_VARIABLE)
        variable.override(self._sized)
        try:
            yield
        finally:
            variable.override(None)

    def in_package(self, module: Any) -> Pool | None:
        is_loaded = "thread_pool_size" in vars(module)
        return _PolarsPool(module, self._sized) if is_loaded else None
