"""``limit``: one switch for every thread pool."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from .._errors import unknown
from .._runtimes import registry
from .._runtimes.pinning import pinning, resolve
from .._runtimes.pool import lock, warn_once
from .._settings.catalogue import KNOBS, POOL_KNOBS
from .._settings.values import MAX_THREADS, count
from . import decorate
from .stack import OpenScope, Stack, own_stack

if TYPE_CHECKING:
    from typing import Self

F = TypeVar("F", bound=Callable[..., Any])


class Scope(ABC):
    """A context manager and decorator. It may be reused, nested and shared by threads."""

    def __init__(self) -> None:
        self._open: list[OpenScope] = []

    @abstractmethod
    def _entry(self, stack: Stack) -> OpenScope:
        """What this scope comes to inside the scopes of ``stack``."""

    def __enter__(self) -> Self:
        stack = own_stack()
        entry = self._entry(stack)
        stack.push(entry)
        self._open.append(entry)
        return self

    def __exit__(self, *exception: object) -> None:
        stack = own_stack()
        with lock:
            for entry in reversed(self._open):
                if entry.stack is stack:
                    break
            else:  # a generator that opened the scope in one thread is finished by another
                entry = self._open[-1]
            self._open.remove(entry)
        if entry.stack:
            entry.stack.pop(entry)

    def __call__(self, function: F) -> F:
        return cast(F, decorate.scoped(function, self._own_entry))

    def _own_entry(self) -> OpenScope:
        return self._entry(own_stack())

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": []}

    @property
    def process_wide(self) -> tuple[str, ...]:
        """The loaded libraries whose limit in this scope also binds the other threads."""
        registry.refresh()
        wanted = self._own_entry().wanted
        return tuple(c.library for c in registry.controls if c.process_wide and c.knob in wanted)


class Limit(Scope):
    """Values of live knobs. ``threads`` is how many parallel work inside may use in all."""

    def __init__(
        self, counts: dict[str, int], threads: int | None, others: dict[str, Any] | None = None
    ) -> None:
        self._open = []
        self._counts = counts
        self._threads = threads
        self._others = others

    def _entry(self, stack: Stack) -> OpenScope:
        wanted: dict[str, Any] = self._counts
        threads = self._threads
        if stack.entries and (ceiling := stack.innermost("ceiling")):
            wanted = {knob: min(value, ceiling) for knob, value in wanted.items()}
            threads = threads and min(threads, ceiling)
        if self._others:
            largest = max(wanted.values(), default=None)
            wanted = wanted | self._others
            if affinity := wanted.pop("affinity", None):
                allowed = stack.innermost("within") or pinning.unpinned()
                if cpus := resolve(affinity, largest, allowed):
                    wanted["affinity"] = cpus
        if "openmp" in wanted and wanted["openmp"] != wanted.get("intra_op"):
            _warn_if_openmp_is_torchs()
        return OpenScope(wanted, threads)


def _warn_if_openmp_is_torchs() -> None:
    knobs = {pool.knob for pool in registry.pools()}
    if "intra_op" in knobs and "openmp" not in knobs:
        warn_once("openmp has no effect: the only OpenMP loaded is torch's, which intra_op sets")


def limit(
    threads: int | None = None,
    *,
    intra_op: int | None = None,
    blas: int | None = None,
    openmp: int | None = None,
    numba: int | None = None,
    affinity: str | Iterable[int] | None = None,
    **too_late: Any,
) -> Scope:
    """Set thread counts inside a ``with`` block or a decorated function, and restore them after.

    ``threads`` is the count for torch, every BLAS, OpenMP and numba; the keywords set them one by
    one. ``affinity`` pins the process to CPU ids, or to one CPU a thread: ``"compact"`` fills a
    NUMA node first, and ``"spread"`` takes from all nodes. A knob that cannot change in a running
    process only warns, and says how it is set.
    """
    counts = {}
    if threads is not None:
        if type(threads) is not int or not 0 < threads <= MAX_THREADS:
            threads = count("threads", threads)
        counts = dict.fromkeys(POOL_KNOBS, threads)
    for knob, value in ("intra_op", intra_op), ("blas", blas), ("openmp", openmp), ("numba", numba):
        if value is not None:
            counts[knob] = count(knob, value)
    others = {} if affinity is None else {"affinity": KNOBS["affinity"].parse(affinity)}
    for knob, value in too_late.items():
        if knob not in KNOBS:
            raise TypeError(str(unknown("knob", knob, KNOBS)))
        if value is None:
            continue
        if KNOBS[knob].kind == "live":
            (counts if knob in POOL_KNOBS else others)[knob] = KNOBS[knob].parse(value)
        else:
            warn_once(KNOBS[knob].not_applied(KNOBS[knob].parse(value)))
    return Limit(counts, threads, others)
