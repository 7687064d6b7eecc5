"""Constants and errors shared by all code that starts a user's program.

This module must load quickly, since ``doctor`` imports it before the program can start.
"""

from __future__ import annotations

import re
import signal

from .._errors import InputError, shown

PYTHON_NAME = re.compile(r"(python|pypy)[\d.]*t?")  # of an interpreter's file
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
SAMPLES_VARIABLE = "THREADBENCH_SAMPLES"  # the folder into which a torch program is sampled


def cannot_run(program: str, error: OSError) -> InputError:
    hint = f": did you mean python {program}?" if program.endswith(".py") else ""
    return InputError(f"cannot run {shown(program)}: {error.strerror}{hint}")
