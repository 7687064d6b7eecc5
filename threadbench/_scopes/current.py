"""``current``: the settings as the runtimes report them."""

from __future__ import annotations

import threading
from typing import Any

from .._runtimes.reading import Reading
from .._runtimes.thread_owners import strays
from .._settings.catalogue import read_back
from . import stack


def readings() -> list[Reading]:
    stack.catch_up()
    return read_back()


def current() -> list[dict[str, Any]]:
    """Return the calling thread's settings as each loaded runtime reports them.

    Returns:
        A list of dicts, each with the keys ``library``, ``knob`` and ``value``. Busy threads of no
        known pool come last, under the file that started them.

    Example:
        >>> import threadbench as tb
        >>> import numpy as np
        >>> with tb.limit(blas=1):
        ...     readings = tb.current()
        >>> all(each["value"] == 1 for each in readings if each["knob"] == "blas")
        True
    """
    scoped = {each.thread for each in stack.all_stacks()} | {threading.get_ident()}
    excused = [each.native_id or 0 for each in threading.enumerate() if each.ident in scoped]
    return [dict(vars(reading)) for reading in readings() + strays(excused)]
