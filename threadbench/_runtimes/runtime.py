"""``Runtime``, the base class that describes a library that starts threads."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from typing import Any, NamedTuple

from .controllers import Controller
from .native import bundle_of
from .pool import Pool


class Sizing(Enum):
    """When a runtime's thread count can be set."""

    LIVE = "live"
    START_UP = "start-up"  # once, from a variable
    PER_OBJECT = "per object"  # as each session or connection is made


class Syntax(NamedTuple):
    """The values that an environment variable may hold, as a pattern and in words."""

    pattern: str
    words: str


class Conflict(NamedTuple):
    """Two environment variables that disagree, and the library that obeys the first."""

    winner: str
    loser: str
    follower: str


MAX_COUNT = 10**9
COUNT = Syntax(r"0*[1-9][0-9]{0,8}", "a whole number from 1")


def number_in(environ: Mapping[str, str], name: str) -> int | None:
    value = environ.get(name, "").partition(",")[0].strip()
    return int(value) if re.fullmatch(COUNT.pattern, value) else None


def counts_differ(environ: Mapping[str, str], first: str, second: str) -> bool:
    counts = {number_in(environ, first), number_in(environ, second)}
    return len(counts) == 2 and None not in counts


class Runtime:
    """A library that starts threads. A subclass overrides only the defaults that do not fit it.

    A runtime is a kind of library, and a ``Pool`` is one copy of it that a process has loaded.
    """

    name: str  # its pools' names begin with this
    knob = ""  # the knob that counts its threads
    knob_help = ""  # given by the one runtime that declares that knob
    sizing = Sizing.LIVE
    is_outer = False  # its knob counts workers, each of which has the other pools
    needs_code = False  # variables alone do not hold it to a count
    needs_code_to_wait = False  # variables alone do not apply the knob ``wait``
    most_threads = MAX_COUNT  # the largest count that its variables may ask for
    distribution = ""  # the installed package whose version results record

    package = ""  # the module that ``in_package`` is given, once the program has imported it
    internal_api = ""  # threadpoolctl's name for the controllers that ``in_library`` is given
    threads_file = ""  # a pattern for the path of the file whose code its threads start in
    has_pool = True  # False if its threads can be recognised, and no more
    has_own_threads = False  # all its parallel work runs on the threads of ``threads_file``
    borrows_openmp = False  # it has no threads of its own, and runs on OpenMP's
    caller_waits = False  # its threads take all callers' work from one queue

    variables = ""  # a pattern for its variables other than counts, which results record too
    count_variables: Mapping[str, str] = {}  # each with the knob whose count it carries
    follows = ""  # another runtime's count variable, which it obeys where its own is not set
    stock_threads: int | None = None  # its default count, if that is not one for each CPU
    beyond_cores: Mapping[str, str] = {}  # the variables that let it have more threads than cores
    idle_variables: Mapping[str, Mapping[str, str]] = {}  # for each value of the knob ``wait``
    kernel_variables: tuple[str, ...] = ()  # the variables that force an instruction set
    syntax: Mapping[str, Syntax | None] = {}  # None: a real variable, though it looks misspelled

    def importing(self, count: int) -> AbstractContextManager[Any]:
        """Return the context in which the package is imported inside a scope with this count."""
        return nullcontext()

    def in_package(self, module: Any) -> Pool | None:
        """Return the runtime's pool in an imported package.

        Return None while the package is still loading, to be asked again later.
        """
        return None

    def in_library(self, controller: Controller) -> Pool | None:
        """Return the runtime's pool in one loaded shared library."""
        return None

    def has(self, library: str) -> bool:
        """Whether the pool named ``library`` belongs to this runtime."""
        return library.startswith(self.name)

    def has_knob(self, knob: str) -> bool:
        """Whether a knob may size one of this runtime's pools."""
        return knob == self.knob

    def is_among(self, libraries: Collection[str]) -> bool:
        return any(map(self.has, libraries))

    def pool_name(self, path: str) -> str:
        """Return the name of the pool in a library file, such as ``openblas (numpy)``."""
        return self.name + bundle_of(path)

    def takes_variables(self, libraries: Collection[str]) -> bool:
        """Whether this runtime's count variables are set for a program that loads ``libraries``."""
        return True

    def is_apart_from(self, libraries: Collection[str]) -> bool:
        """Whether variables can size this runtime without also sizing one of ``libraries``."""
        return True

    def set_wait(self, policy: str) -> None:
        """Apply the knob ``wait`` as a process starts, if this runtime needs code for that."""

    def spins(self, environ: Mapping[str, str]) -> bool:
        """Whether this runtime's idle threads spin on the CPU under these variables."""
        return False

    def conflicts(self, environ: Mapping[str, str], libraries: Collection[str]) -> list[Conflict]:
        return []
