"""A workload that only loads the installed numerical libraries, so that their pools can be seen."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from importlib import import_module

from threadbench._workloads.api import workload


@workload
def installed() -> Callable[[], None]:
    for name in ("numpy", "scipy.linalg", "torch", "numba"):
        # numba raises ValueError for a bad NUMBA_NUM_THREADS, which the doctor is there to find.
        with contextlib.suppress(ImportError, ValueError):
            import_module(name)
    return lambda: None
