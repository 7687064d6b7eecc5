"""Planning the mounts of a view: how each part of the file tree is to be protected.

An overlay covers one file system. Without privileges the kernel also refuses one on a folder that
has other mounts below it. Such a folder is rebuilt from copies, and each subfolder is planned anew.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from threadbench._isolation.base_layer import BaseLayer

Kind = Literal[
    "overlay",  # the real folder, with the run's changes on top
    "memory",  # the same, with the changes in memory, as those of /dev/shm must be
    "copy",  # a folder that is rebuilt in the base layer, with the run's changes on top
    "read-only",  # the real file, which the run cannot change
    "real",  # the real file or folder, unprotected, such as a socket
    "real tree",  # the same, with the mounts below it
]
_SHARED_MEMORY = Path("/dev/shm")
_IN_MEMORY = ("tmpfs", "ramfs", "devtmpfs")
# These hold no one's files. Mounts below them may, such as /run/media, and are planned apart.
_SYSTEM_FOLDERS = (Path("/dev"), Path("/run"))
_SYSTEM_TREES = (Path("/proc"), Path("/sys"))
_SYSTEM_TYPES = ("autofs", "cgroup", "cgroup2", "devpts", "hugetlbfs", "mqueue", "nsfs", "proc")


class PlannedMount(NamedTuple):
    """One mount of a view. If a mount that ``is_needed`` fails, the view cannot be made."""

    kind: Kind
    path: str
    is_needed: bool


class _Mount(NamedTuple):
    """A line of /proc/self/mountinfo."""

    number: int
    path: Path
    type: str
    is_read_only: bool

    def is_visible(self) -> bool:
        """Whether the mount's path can be reached, and no later mount hides it."""
        return _mount_number(self.path) == self.number

    def holds_files(self) -> bool:
        is_system = self.type in _SYSTEM_TYPES or self.path in _SYSTEM_FOLDERS
        return not (is_system or self.is_read_only)


def _mount_number(path: Path) -> int | None:
    try:
        opened = os.open(path, os.O_PATH)
    except OSError:
        return None
    try:
        return int(Path(f"/proc/self/fdinfo/{opened}").read_text().split("mnt_id:")[1].split()[0])
    finally:
        os.close(opened)


def _mounts() -> Iterator[_Mount]:
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        before, after = (part.split(b" ") for part in line.split(b" - ", 1))
        path = re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), before[4])
        is_read_only = b"ro" in before[5].split(b",")
        yield _Mount(int(before[0]), Path(os.fsdecode(path)), after[0].decode(), is_read_only)


def is_in_memory(folder: Path) -> bool:
    number = _mount_number(folder)
    return any(mount.number == number and mount.type in _IN_MEMORY for mount in _mounts())


def _is_empty(folder: Path) -> bool:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return next(entries, None) is None
    return False


def _sockets() -> set[Path]:
    """Return the paths of listening Unix sockets, which do not work through an overlay."""
    with contextlib.suppress(OSError):
        found = re.findall(rb" 00010000 \S+ \S+ +\d+ (/.*)", Path("/proc/net/unix").read_bytes())
        return {Path(os.path.realpath(os.fsdecode(each))) for each in found}
    return set()


class _Planner:
    """A planner that lists a view's mounts, parents first, and fills the base layer for them."""

    def __init__(self, base: BaseLayer, named: Collection[Path], as_user: bool) -> None:
        self._base = base
        self._named = named
        self._cwd = Path.cwd()
        every = list(_mounts())
        self._visible = sorted(filter(_Mount.is_visible, every), key=lambda mount: mount.path)
        self._points = {mount.path for mount in self._visible}
        self._above_mounts = {above for mount in every for above in mount.path.parents}
        self._as_user = as_user
        self._kinds: dict[Path, Kind] = {}

    def _is_real(self, path: Path) -> bool:
        """Whether the mounts planned so far expose the real file at a path, with no overlay."""
        nearest = next((each for each in path.parents if each in self._kinds), None)
        return nearest is not None and self._kinds[nearest] == "real tree"

    def _entries(self, folder: Path) -> set[Path]:
        try:
            return set(folder.iterdir())
        except PermissionError:  # it cannot be listed, but may lead to paths that we know
            below = (each for known in (*self._points, *self._named) for each in known.parents)
            return {each for each in (*below, *self._points, *self._named) if each.parent == folder}

    def _file(self, path: Path) -> None:
        can_be_copy = path.is_symlink() or (path.is_file() and not self._is_real(path))
        if can_be_copy and self._base.copy(path):
            return
        self._base.add_mount_point(path)
        self._kinds[path] = "read-only" if path.is_file() else "real"

    def _folder(self, folder: Path) -> None:
        """Plan the mounts that protect a folder.

        Each mount takes a millisecond, so a folder gets none if its copy in the base layer is
        enough.
        """
        is_copied = folder not in self._points  # by the folder above it
        if not (self._as_user and folder in self._above_mounts):
            if not (is_copied and _is_empty(folder)):
                self._kinds[folder] = "memory" if folder == _SHARED_MEMORY else "overlay"
            return
        if not is_copied:
            self._kinds[folder] = "copy"
        self._base.add_folder(folder)
        for entry in sorted(self._entries(folder) - {folder}):
            with contextlib.suppress(OSError):  # it has gone, or is another user's FUSE mount
                if entry in self._points:
                    self._base.add_mount_point(entry)
                elif entry.is_symlink() or not entry.is_dir():
                    self._file(entry)
                else:
                    self._base.add_folder(entry)
                    if os.access(entry, os.X_OK):
                        self._folder(entry)

    def plan(self, scratch: Path) -> list[PlannedMount]:
        for mount in self._visible:
            path = mount.path
            if path not in _SYSTEM_TREES and any(map(path.is_relative_to, _SYSTEM_TREES)):
                continue
            with contextlib.suppress(PermissionError):
                if mount.holds_files() and path not in _SYSTEM_TREES:
                    self._folder(path) if path.is_dir() else self._file(path)
                elif not self._is_real(path):
                    self._kinds[path] = "real tree"
        if Path("/") not in self._kinds:  # as in a chroot
            raise OSError(0, "the root folder is not a mount point")
        for path in (*_sockets(), *self._named):
            with contextlib.suppress(OSError):
                if (path.is_socket() or path.is_fifo()) and not self._is_real(path):
                    self._kinds[path] = "real"
        self._kinds[scratch] = "real"  # where the run reports to us
        holds_cwd = next(each for each in (self._cwd, *self._cwd.parents) if each in self._kinds)
        return [
            PlannedMount(kind, str(path), kind == "copy" or path in (holds_cwd, scratch, Path("/")))
            for path, kind in sorted(self._kinds.items())
        ]


def plan(
    base: BaseLayer, scratch: Path, named: Collection[Path], as_user: bool
) -> list[PlannedMount]:
    """Return the mounts of a view, in order.

    ``named`` are the paths that the command is likely to use.
    """
    return _Planner(base, named, as_user).plan(scratch)
