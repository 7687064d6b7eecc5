"""The layer that all the views of one study share, between the real files and a run's changes.

It mirrors absolute paths. It holds the caches that earlier runs have filled, and copies of whatever
an overlay cannot take from the real files.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

MAX_COPIED_BYTES = 1 << 30  # the total over all copied files
_LARGEST_SPECULATIVE_COPY = 16 << 20
_MOST_ENTRIES = 20_000  # the most paths that are checked for another owner


def _walk(tops: Iterable[Path]) -> Iterator[Path]:
    """Yield every path below some folders, the shallowest first."""
    waiting = deque(tops)
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as entries:
            for entry in entries:
                yield Path(entry.path)
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(Path(entry.path))


class BaseLayer:
    """The overlay layer that a study's views share: a folder that keeps ``/a/b`` as ``a/b``."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bytes_left = MAX_COPIED_BYTES
        folder.mkdir()

    def _place(self, path: Path) -> Path:
        return self._folder / path.relative_to("/")

    def add_folder(self, path: Path) -> None:
        place = self._place(path)
        if not place.is_dir():
            self.add_folder(path.parent)
            place.mkdir()
            with contextlib.suppress(OSError):  # it is new, or only root may keep its owner
                real = path.stat()
                place.chmod(real.st_mode | stat.S_IRWXU)
                os.chown(place, real.st_uid, real.st_gid) if os.geteuid() == 0 else None

    def add_mount_point(self, path: Path) -> None:
        if path.is_dir():
            self.add_folder(path)
        else:
            self.add_folder(path.parent)
            self._place(path).touch()

    def copy(self, path: Path) -> bool:
        """Copy a file or symbolic link into the layer.

        Return False if it is unreadable or too large.
        """
        size = path.lstat().st_size
        is_worth_it = size < _LARGEST_SPECULATIVE_COPY or os.access(path, os.W_OK)
        if size > self._bytes_left or not is_worth_it:
            return False
        self.add_folder(path.parent)
        try:
            shutil.copy2(path, self._place(path), follow_symlinks=False)
        except OSError:
            self._place(path).unlink(missing_ok=True)
            return False
        self._bytes_left -= size
        return True

    def adopt(self, folders: Iterable[Path], trees: Iterable[Path]) -> None:
        """Copy into the layer the files and folders that this user may write to but does not own.

        They are sought in ``trees`` and on the way to ``folders``. A user namespace knows one user
        and one group. Its overlays cannot copy a file of any other, such as a file in a team's
        folder, and so could not let a run change it.
        """
        for folder in folders:
            with contextlib.suppress(OSError):
                self.add_folder(folder if folder.is_dir() else folder.parent)
        trees = list(trees)
        files = []
        for path in itertools.islice(itertools.chain(trees, _walk(trees)), _MOST_ENTRIES):
            with contextlib.suppress(OSError):
                real = path.lstat()
                is_foreign = (real.st_uid, real.st_gid) != (os.geteuid(), os.getegid())
                if is_foreign and os.access(path, os.W_OK):
                    if stat.S_ISDIR(real.st_mode):
                        self.add_folder(path)
                    elif stat.S_ISREG(real.st_mode):
                        files.append((real.st_size, path))
        for _, path in sorted(files):
            with contextlib.suppress(OSError):
                os.path.lexists(self._place(path)) or self.copy(path)

    def keep(self, changed: Path, path: Path) -> None:
        """Move a run's version of a file into the layer, for later runs to find."""
        with contextlib.suppress(OSError):  # a cache may be lost
            self.add_folder(path.parent)
            changed.replace(self._place(path))

    def forget(self, path: Path) -> None:
        with contextlib.suppress(OSError):
            self._place(path).unlink()
