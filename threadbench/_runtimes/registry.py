"""The thread pools that this process has loaded. Nothing is imported to find them."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterator

from .._machine import procfs
from .catalogue import REGISTERED, RUNTIMES, pool_in
from .controllers import Scanner, is_third_party
from .pool import Control, Pool, in_process, lock

controls: list[Control] = []  # all that a scope sets: the pools, and the other live knobs
every_pool: list[Pool] = []  # includes the pools that another pool owns
_scanner = Scanner()
_awaited = [runtime for runtime in RUNTIMES if runtime.package]


def _in_libraries() -> Iterator[Pool | None]:
    for controller in _scanner.new_controllers():
        if is_third_party(type(controller)):
            yield REGISTERED.in_library(controller)
            pool_in.cache_clear()
        else:
            own = (each for each in RUNTIMES if each.internal_api == controller.internal_api)
            yield from (each.in_library(controller) for each in own)


def _in_packages() -> Iterator[Pool]:
    for runtime in list(_awaited):
        module = sys.modules.get(runtime.package)
        if module is None or runtime not in _awaited:
            continue
        _awaited.remove(runtime)  # making a pool may import something, and so come back here
        if pool := runtime.in_package(module):
            yield pool
        else:
            _awaited.append(runtime)


def refresh(even_if_unchanged: bool = False) -> None:
    if not (_scanner.has_news() or even_if_unchanged):
        return
    with lock:
        new = sorted(filter(None, _in_libraries()), key=lambda pool: pool.library)
        new += _in_packages()
        if new:
            every_pool.extend(new)
            in_process[:] = [p for p in every_pool if not any(each.owns(p) for each in every_pool)]
            controls[:] = [*(each for each in controls if each not in every_pool), *in_process]


def pools() -> list[Pool]:
    refresh()
    return list(in_process)


def with_owners(libraries: Collection[str]) -> set[str]:
    """Return the pool names in ``libraries``, and those of any pools that control their counts.

    For example, torch's pool may run on the threads of an OpenMP library, and set its count.
    """
    named = [pool for pool in every_pool if pool.library in libraries]
    return {*libraries, *(each.library for each in in_process if any(map(each.owns, named)))}


def was_forked() -> bool:
    """Whether this process is a fork, even one made before threadbench was imported."""
    return _forked or procfs.is_fork(os.getpid())


def mark_forked() -> None:
    """Hold the pools that cannot survive a fork to one thread from now on."""
    global _forked
    if procfs.is_idle_fork_server(os.getppid()):
        return
    _forked = True
    for pool in in_process:
        pool.forked = pool.hangs_after_fork


_forked = False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=mark_forked)
