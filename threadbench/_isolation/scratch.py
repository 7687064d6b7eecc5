"""Temporary folders that are removed however this process ends."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from threadbench._isolation import guardian
from threadbench._isolation.cleanup import remove_tree

# A lock on a shared file system may not be seen from another host, so a host removes only its own.
_PREFIX = f"threadbench-scratch-{re.sub(r'[^A-Za-z0-9]', '', os.uname().nodename)[:24]}-"
_LOCK = ".in-use"


def is_scratch(folder: Path) -> bool:
    return folder.name.startswith(_PREFIX)


def is_abandoned(folder: Path) -> bool:
    """Whether the process that made a scratch folder has died together with its guardian."""
    try:
        with open(folder / _LOCK, "r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return folder.lstat().st_uid == os.geteuid()
    except OSError:
        return False


@functools.cache
def _remove_abandoned(parent: str) -> None:
    for folder in filter(is_abandoned, Path(parent).glob(f"{_PREFIX}*")):
        remove_tree(folder)


@contextlib.contextmanager
def scratch_folder(parent: str | Path | None = None) -> Iterator[Path]:
    """Yield a new private folder, by default among the temporary files, and then remove it."""
    parent = os.path.realpath(parent or tempfile.gettempdir())
    _remove_abandoned(parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    with contextlib.ExitStack() as stack:
        stack.callback(guardian.guard_folder(folder))
        stack.callback(remove_tree, folder)
        lock = stack.enter_context(open(folder / f"{_LOCK}.new", "wb"))
        with contextlib.suppress(OSError):  # some clusters' file systems have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, folder / _LOCK)  # so it is never seen unlocked
        yield folder
