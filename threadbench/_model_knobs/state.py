"""Which model knobs hold in a thread.

``exec`` loads a second copy of this package into a program that may import it too. Both copies
share this state, so that the innermost knobs hold whichever copy they belong to.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any, Final

UNSET: Final = "unset"  # the thread is in no model, and the process's knobs would hold in one


class _Thread(threading.local):
    """The active knobs of each thread: a ``ModelKnobs``, None for stock, or ``UNSET``."""

    knobs: Any = UNSET


thread: _Thread = vars(sys).setdefault("_threadbench_model_knobs", _Thread())


@contextlib.contextmanager
def using(knobs: Any) -> Iterator[None]:
    """Apply knobs, or stock if None, to this thread's models and backward passes within a block."""
    before = thread.knobs
    thread.knobs = knobs
    try:
        yield
    finally:
        thread.knobs = before
