"""threadbench's cache folder. Nothing in it is needed, and it may be damaged or read-only."""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
from pathlib import Path

import platformdirs


def folder(name: str = "") -> Path:
    """Return a writable cache folder: in the user's cache, or else among the temporary files."""
    with contextlib.suppress(OSError):
        usual = platformdirs.user_cache_path("threadbench") / name
        usual.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=usual).close()
        return usual
    spare = Path(tempfile.gettempdir(), f"threadbench-cache-{os.geteuid()}")
    spare.mkdir(mode=0o700, exist_ok=True)
    found = spare.lstat()
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode):  # anyone could have made it
        spare = Path(tempfile.mkdtemp(prefix="threadbench-cache-"))
    (spare / name).mkdir(exist_ok=True)
    return spare / name
