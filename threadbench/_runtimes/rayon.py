"""The rayon pool in Hugging Face's tokenizers. It is sized at first use, but can be bypassed."""

from __future__ import annotations

import os
import re
from typing import Any

from .._machine import procfs
from .._machine.budget import available_parallelism
from .._machine.thread_starts import CodeMap
from .patching import Variable
from .pool import AtMost, Pool, SharedPool, warn_once
from .runtime import COUNT, Runtime, Sizing, number_in

_SIZE = "RAYON_NUM_THREADS"
_SWITCH = "TOKENIZERS_PARALLELISM"
_OFF = ("", "off", "false", "f", "no", "n", "0")
_FILE = r"/tokenizers\.[^/]*so$"


class _RayonPool(SharedPool):
    """The pool of tokenizers.

    A limit of 1 turns it off, and any other limit sizes it if it has not started.
    """

    library = "rayon (tokenizers)"
    knob = "rayon"

    def __init__(self, tokenizers: Any) -> None:
        super().__init__()
        self.version = tokenizers.__version__
        self._size = Variable(_SIZE)
        self._switch = Variable(_SWITCH)
        self._threads = 0
        self._seen: frozenset[int] = frozenset()

    def _started(self) -> int:
        """Return how many threads the pool has started, which is 0 before its first use."""
        if not self._threads and (new := frozenset(procfs.threads("self")) - self._seen):
            code = CodeMap(os.getpid())
            files = {thread: code.start_files(thread) for thread in new}
            self._seen |= {thread for thread in new if files[thread] is not None}
            self._threads = sum(
                any(re.search(_FILE, path) for path in own or ()) for own in files.values()
            )
        return self._threads

    def get(self) -> int:
        if os.environ.get(_SWITCH, "on").lower() in _OFF:
            return 1
        return self._started() or number_in(os.environ, _SIZE) or available_parallelism()

    def set(self, count: int) -> None:
        """Do nothing: ``settle`` sets the count through environment variables."""

    def settle(self) -> None:
        limit = self.limit
        self._switch.override("false" if limit == 1 else None)
        self._size.override(limit if limit != 1 else None)
        if limit and self.get() > limit:
            warn_once(self._too_large(limit), self.library)

    def _too_large(self, limit: int) -> str:
        return (
            f"{self.library} keeps its {self.get()} threads, over the limit of {limit}: run"
            f" `export {_SIZE}={limit}` before Python starts"
        )

    def violation(self, wanted: int) -> str | None:
        if self.get() > wanted:
            return self._too_large(wanted)
        if type(wanted) is not AtMost and 1 < wanted < self.stock and self._started() == wanted:
            return (
                f"{self.library} stays at {wanted} of {self.stock} threads, as it was first used"
                f" inside that limit: use it before, or run `export {_SIZE}={wanted}` to mean it"
            )
        return None


class Rayon(Runtime):
    """The rayon runtime of tokenizers.

    Other Rust libraries read the same variable, but their pools are not recognised.
    """

    name = knob = "rayon"
    knob_help = "Threads of tokenizers"
    sizing = Sizing.START_UP
    package = "tokenizers"
    threads_file = _FILE
    has_own_threads = caller_waits = True

    variables = _SWITCH
    count_variables = {_SIZE: knob}
    syntax = {_SIZE: COUNT}

    def in_package(self, module: Any) -> Pool | None:
        return _RayonPool(module) if hasattr(module, "__version__") else None

    def pool_name(self, path: str) -> str:
        return _RayonPool.library
