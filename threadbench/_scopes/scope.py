"""``limit``: one switch for every thread pool."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

from .._errors import unknown
from .._machine.budget import cpu_budget
from .._runtimes import registry
from .._runtimes.pinning import pinning, resolve
from .._runtimes.pool import AtMost, lock, warn_once
from .._settings.catalogue import KNOBS, POOL_KNOBS
from .._settings.values import MAX_THREADS, count
from . import decorate
from .escaped_threads import watch
from .stack import OpenScope, Stack, own_stack

if TYPE_CHECKING:
    from typing import Self

F = TypeVar("F", bound=Callable[..., Any])


class Scope(ABC):
    """A context manager and decorator that applies settings and then restores them.

    It may be reused, nested and shared by threads.
    """

    def __init__(self) -> None:
        self._open: list[OpenScope] = []

    @abstractmethod
    def _entry(self, stack: Stack) -> OpenScope:
        """Return the ``OpenScope`` that this scope resolves to inside the scopes of ``stack``."""

    def __enter__(self) -> Self:
        stack = own_stack()
        entry = self._entry(stack)
        stack.push(entry)
        self._open.append(entry)
        return self

    def _take_own_opening(self) -> OpenScope:
        """Remove and return the calling thread's latest opening of this scope, or else the last.

        A generator may open a scope in one thread and be finished by another.
        """
        stack = own_stack()
        entry = next((e for e in reversed(self._open) if e.stack is stack), self._open[-1])
        self._open.remove(entry)
        return entry

    def __exit__(self, *exception: object) -> None:
        with lock:
            entry = self._open.pop() if len(self._open) == 1 else self._take_own_opening()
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
    """A scope that sets live knobs. ``threads`` is the total that parallel work inside may use."""

    def __init__(
        self,
        counts: dict[str, int],
        threads: int | None,
        others: dict[str, Any] | None = None,
        is_watched: bool = False,
    ) -> None:
        self._open = []
        self._is_watched = is_watched
        self._counts = counts
        self._threads = threads
        self._others = others

    def _entry(self, stack: Stack) -> OpenScope:
        wanted: dict[str, Any] = self._counts
        threads = self._threads
        if stack.entries and (ceiling := stack.innermost("ceiling")):
            wanted = {knob: min(value, ceiling) for knob, value in wanted.items()}
            threads = threads and min(threads, ceiling)
        for knob in ("openmp", "blas"):
            if knob in wanted and wanted[knob] != wanted.get("intra_op"):
                _warn_if_only_torch_has(knob)
        if self._others:
            counts = wanted
            wanted = wanted | self._others
            affinity = wanted.pop("affinity", None)
            if affinity and (cpus := _cpus_for(affinity, counts, stack)):
                wanted = for_every_pool(AtMost(len(cpus))) | wanted | {"affinity": cpus}
                threads = threads or min(len(cpus), stack.innermost("threads") or len(cpus))
        if self._is_watched:
            watch()
        return OpenScope(wanted, threads, None, None, self._is_watched)


@lru_cache(maxsize=256, typed=True)
def for_every_pool(threads: int) -> dict[str, int]:
    """Return a mapping of every pool's knob to ``threads``. It is cached, so do not change it."""
    return dict.fromkeys(POOL_KNOBS, threads)


def _cpus_for(affinity: Any, counts: dict[str, int], stack: Stack) -> tuple[int, ...] | None:
    """Return the CPUs that an ``affinity`` value stands for in a scope with these counts.

    A placement has a CPU for each thread of the largest count, which may be torch's own.
    """
    allowed = stack.innermost("within") or pinning.unpinned()
    largest = max(counts.values(), default=0)
    if largest and "intra_op" not in counts:
        torchs = max(
            (pool.get() for pool in registry.pools() if pool.knob == "intra_op"), default=0
        )
        largest = max(largest, min(torchs, cpu_budget(allowed).count))
    return resolve(affinity, largest, allowed)


def _warn_if_only_torch_has(knob: str) -> None:
    is_free = any(pool.knob == knob for pool in registry.pools())
    if not is_free and any(pool.knob == knob for pool in registry.every_pool):
        library = "OpenMP" if knob == "openmp" else "BLAS"
        warn_once(
            f"{knob} has no effect: the only {library} loaded is torch's, which intra_op sets"
        )


def limit(
    threads: int | None = None,
    *,
    intra_op: int | None = None,
    blas: int | None = None,
    openmp: int | None = None,
    numba: int | None = None,
    affinity: str | Iterable[int] | None = None,
    **knobs: Any,
) -> Scope:
    """Set thread counts inside a ``with`` block or a decorated function, and restore them after.

    A library that is imported inside the scope gets the limit too. A limit that cannot take effect
    gives one ``RuntimeWarning`` that says why.

    Args:
        threads: The count for every pool: torch's, BLAS's, OpenCV's and so on. The keywords
            override it for single knobs.
        intra_op: The threads inside one torch operation, its MKL included.
        blas: The threads of each BLAS that torch does not use, such as NumPy's.
        openmp: The threads of each OpenMP runtime that torch does not use.
        numba: The threads of numba's parallel loops.
        affinity: The CPU ids to pin the process to, or a placement with one CPU for each thread:
            ``"compact"`` fills a NUMA node first, and ``"spread"`` takes from all nodes. Pools with
            no count of their own are lowered to fit those CPUs.
        **knobs: Any other knob by its name, such as ``opencv=2``. A knob that cannot change in a
            running process only warns, and says how to set it.

    Returns:
        A context manager and decorator, which may be reused, nested and shared by threads.

    Example:
        >>> import threadbench as tb
        >>> import numpy as np
        >>> with tb.limit(blas=1):
        ...     float(np.ones(4) @ np.ones(4))
        4.0
    """
    counts: dict[str, int] = {}
    if threads is not None:
        if type(threads) is not int or not 0 < threads <= MAX_THREADS:
            threads = count("threads", threads)
        counts = for_every_pool(threads)
        if intra_op is blas is openmp is numba is None and affinity is None and not knobs:
            return Limit(counts, threads, None, True)
    for knob, value in ("intra_op", intra_op), ("blas", blas), ("openmp", openmp), ("numba", numba):
        if value is not None:
            counts = counts | {knob: count(knob, value)}
    others = {} if affinity is None else {"affinity": KNOBS["affinity"].parse(affinity)}
    for knob, value in knobs.items():
        if knob not in KNOBS:
            raise TypeError(str(unknown("knob", knob, KNOBS)))
        if value is None:
            continue
        if knob in POOL_KNOBS:
            counts = counts | {knob: KNOBS[knob].parse(value)}
        elif KNOBS[knob].kind == "live":
            others[knob] = KNOBS[knob].parse(value)
        else:
            warn_once(KNOBS[knob].not_applied(KNOBS[knob].parse(value)))
    return Limit(counts, threads, others, True)
