"""A workload that only loads the installed numerical libraries, so that their pools can be seen."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from importlib import import_module

from threadbench._runtimes.catalogue import RUNTIMES
from threadbench._workloads.api import workload

PACKAGES = ("numpy", "scipy.linalg", *(each.package for each in RUNTIMES if each.package))


@workload
def installed(packages: str = "") -> Callable[[], None]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or importing reports home
    for name in packages.split():
        # One may raise ValueError for a bad variable, which the doctor is there to find.
        with contextlib.suppress(ImportError, OSError, ValueError):
            import_module(name)
    return lambda: None
