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
    """The calling thread's settings as each loaded runtime reports them.

    Each is a dict with ``library``, ``knob`` and ``value``. Busy threads of no known pool come
    last, under the file that started them.
    """
    scoped = {each.thread for each in stack.all_stacks()} | {threading.get_ident()}
    excused = [each.native_id or 0 for each in threading.enumerate() if each.ident in scoped]
    return [dict(vars(reading)) for reading in readings() + strays(excused)]
