"""The variables that make a new Python run our code as it starts. This module must load quickly."""

from __future__ import annotations

import os
from collections.abc import Mapping

KNOBS_VARIABLE = "THREADBENCH_APPLY"  # such as "inter_op=1"
THREADS_VARIABLE = "THREADBENCH_THREADS"  # the most threads that any pool may have
# In a command's first run, the packages whose use is to be noted
SURVEY_VARIABLE = "THREADBENCH_SURVEY"
# Where threadpoolctl's file is, for a Python that may not have it
THREADPOOLCTL_VARIABLE = "THREADBENCH_THREADPOOLCTL"
FORKS_VARIABLE = "THREADBENCH_FORKS"  # end OpenMP's idle workers before each fork
OPENMP_COUNT = "OMP_NUM_THREADS"
FOLLOWERS_VARIABLE = (
    "THREADBENCH_OPENMP"  # OMP_NUM_THREADS as a knob set it, a colon, and its stock value
)
SITE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_launch", "site")


def threadpoolctl_path() -> str | None:
    """The file of the threadpoolctl that is installed with this package."""
    from importlib.util import find_spec

    is_injected = not __name__.startswith("threadbench.")
    if is_injected and os.path.exists(told := os.environ.get(THREADPOOLCTL_VARIABLE, "")):
        return told
    spec = find_spec("threadpoolctl")
    return spec.origin if spec else None


def with_injection(environ: Mapping[str, str]) -> dict[str, str]:
    """Return ``environ`` with our sitecustomize on PYTHONPATH, and the path of threadpoolctl."""
    # An empty entry stands for the current folder, but an empty variable for nothing.
    rest = environ["PYTHONPATH"].split(os.pathsep) if environ.get("PYTHONPATH") else []
    path = os.pathsep.join(dict.fromkeys([SITE, *rest]))
    return {**environ, "PYTHONPATH": path, THREADPOOLCTL_VARIABLE: threadpoolctl_path() or ""}
