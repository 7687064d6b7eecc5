"""The thread pools that this process has loaded. Nothing is imported to find them."""

from __future__ import annotations

import os
from pathlib import Path

from threadbench._machine import sysfs
from threadbench._runtimes import native, numba_pool, torch_pool
from threadbench._runtimes.loaded import Libraries
from threadbench._runtimes.pinning import pinning
from threadbench._runtimes.pool import Control, Pool, lock

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC

controls: list[Control] = [pinning]
libraries = Libraries()
_native: list[native.NativePool] = []


def pools() -> list[Pool]:
    refresh()
    return [control for control in controls if isinstance(control, Pool)]


def native_pools() -> list[native.NativePool]:
    """All native libraries with a pool, those that torch owns included."""
    refresh()
    return list(_native)


def refresh() -> None:
    if not libraries.grown():
        return
    import threadpoolctl  # noqa: F401  (an import under the lock could deadlock)

    with lock:
        if libraries.look():
            found = native.find({pool.path or "" for pool in _native})
            _native.extend(found)
            controls.extend(found)
        names = {control.library for control in controls}
        late = (
            "torch" not in names and torch_pool.find(),
            "numba" not in names and numba_pool.find(controls),
        )
        controls.extend(pool for pool in late if pool)
        for torch in (each for each in list(controls) if isinstance(each, torch_pool.TorchPool)):
            controls[:] = [
                each
                for each in controls
                if not (isinstance(each, native.NativePool) and torch.owns(each))
            ]


def was_forked() -> bool:
    """Whether this process is a fork, even one made before threadbench was imported."""
    status = sysfs.read(Path("/proc/self/stat")).rpartition(")")[2].split()
    return _forked or (len(status) > 6 and bool(int(status[6]) & _FORKED_WITHOUT_EXEC))


def mark_forked() -> None:
    """Hold the pools that cannot survive a fork to one thread from now on."""
    global _forked
    _forked = True
    for control in controls:
        if isinstance(control, Pool):
            control.forked = control.hangs_after_fork


_forked = False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=mark_forked)
