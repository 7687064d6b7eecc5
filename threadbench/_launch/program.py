"""What everything that starts a user's program needs. It loads quickly, as ``doctor`` waits."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import InputError, shown

IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
SAMPLES_VARIABLE = "THREADBENCH_SAMPLES"  # the folder into which a torch program is sampled


def cannot_run(program: str, error: OSError) -> InputError:
    hint = f": did you mean python {program}?" if program.endswith(".py") else ""
    return InputError(f"cannot run {shown(program)}: {error.strerror}{hint}")


def filled(argv: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """The arguments with each ``{name}`` in ``values`` replaced. Other braces stay as they are."""
    return [re.sub(r"\{(\w+)\}", lambda m: str(values.get(m[1], m[0])), word) for word in argv]
