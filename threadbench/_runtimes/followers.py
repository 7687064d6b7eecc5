"""Keeping torch's or OpenMP's count from resizing the libraries that also read OMP_NUM_THREADS.

It is loaded as a program starts, so it imports little.
"""

from __future__ import annotations

import os
import sys

from .imports import ImportWatcher
from .injection import FOLLOWERS_VARIABLE, OPENMP_COUNT

TYPE_CHECKING = False  # importing typing would delay every program
if TYPE_CHECKING:
    from collections.abc import Callable


class _WithStockVariable(ImportWatcher):
    """An import hook that loads numexpr and pyarrow with OMP_NUM_THREADS at its stock value."""

    def execute(self, name: str, load: Callable[[], None]) -> None:
        ours, _, stock = os.environ.get(FOLLOWERS_VARIABLE, "").partition(":")
        if os.environ.get(OPENMP_COUNT) != ours:  # the program has chosen another count
            return load()
        del os.environ[OPENMP_COUNT]
        os.environ.update({OPENMP_COUNT: stock} if stock else {})
        try:
            load()
            if name == "pyarrow":
                sys.modules[name].cpu_count()  # its pool is sized at first use
        finally:
            os.environ[OPENMP_COUNT] = ours


def install() -> None:
    watcher = _WithStockVariable(lambda name, _: name in ("numexpr", "pyarrow"), lambda: None)
    sys.meta_path.insert(0, watcher)
