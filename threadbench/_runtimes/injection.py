"""The variables with which a new Python runs our code as it starts. It loads quickly."""

from __future__ import annotations

import os
from collections.abc import Mapping

KNOBS_VARIABLE = "THREADBENCH_APPLY"  # such as "inter_op=1"
THREADS_VARIABLE = "THREADBENCH_THREADS"  # no pool may have more
# In a command's first run, the packages whose use is to be noted
SURVEY_VARIABLE = "THREADBENCH_SURVEY"
SITE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_launch", "site")


def with_injection(environ: Mapping[str, str]) -> dict[str, str]:
    """``environ``, with the folder whose sitecustomize every Python will run."""
    # An empty entry stands for the current folder, but an empty variable for nothing.
    rest = environ["PYTHONPATH"].split(os.pathsep) if environ.get("PYTHONPATH") else []
    return {**environ, "PYTHONPATH": os.pathsep.join(dict.fromkeys([SITE, *rest]))}
