"""``current``: the settings as the runtimes report them."""

from __future__ import annotations

from typing import Any

from .._runtimes.reading import Reading
from .._settings.catalogue import read_back
from . import stack


def readings() -> list[Reading]:
    stack.catch_up()
    return read_back()


def current() -> list[dict[str, Any]]:
    """The calling thread's settings as each loaded runtime reports them.

    Each is a dict with ``library``, ``knob`` and ``value``.
    """
    return [dict(vars(reading)) for reading in readings()]
