"""Locks that keep two runs from saving to one file.

Saving replaces the file, so the lock is held on another file beside it.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from pathlib import Path

from threadbench._errors import InputError

_held: dict[int, tuple[Path, int]] = {}  # for each owner, its lock's path and descriptor


def claim(path: Path, owner: int) -> None:
    """Lock ``path`` for ``owner`` until ``release``, or until the process ends.

    Raise InputError if another run holds the lock.
    """
    real = Path(os.path.realpath(path))
    lock = real.with_name(f".{real.name[:200]}.lock")
    while owner not in _held:
        try:
            descriptor = os.open(lock, os.O_CREAT | os.O_RDWR, 0o666)
        except OSError as error:
            raise InputError(f"cannot write {lock}: {error.strerror}") from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise InputError(
                f"another run is saving to {path}: wait for it, or name another file"
            ) from None
        except OSError:  # some clusters' file systems have no locks
            pass
        if os.fstat(descriptor).st_nlink:
            _held[owner] = lock, descriptor
        else:  # its last holder has just removed it
            os.close(descriptor)


def release(owner: int) -> None:
    if owner in _held:
        lock, descriptor = _held.pop(owner)
        with contextlib.suppress(OSError):
            lock.unlink()
        os.close(descriptor)


if hasattr(os, "register_at_fork"):  # a child's end is not the run's
    os.register_at_fork(after_in_child=_held.clear)
