"""Views: private, throwaway, copy-on-write versions of all the user's files, one for each run."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from threadbench._isolation import mounts
from threadbench._isolation.base_layer import BaseLayer
from threadbench._isolation.caches import Caches
from threadbench._isolation.cleanup import remove_tree
from threadbench._isolation.scratch import scratch_folder
from threadbench._isolation.start import NoView, Starter
from threadbench._machine import memory

_SPARE_DISK_BYTES = 1 << 30
_SHARE_OF_MEMORY = 0.25  # of free memory, which a run's files may take where there is no disk
_SHARE_FOR_SHARED_MEMORY = 0.5
# These commands hand the program to another process, which is outside the view.
_DELEGATING = {"srun", "sbatch", "salloc", "ssh", "docker", "podman", "kubectl", "systemd-run"}
# The errors that a program gets where a view differs from the real files.
_ERRORS = re.compile(r"Read-only file system|Value too large|cross-device link|resource busy")


def _words(argv: Sequence[str]) -> list[str]:
    """Return the arguments, and the parts of any that are shell commands or assignments."""
    return [part for word in argv for part in (word, *re.split(r"""[\s=;&|<>'"]+""", word)) if part]


def _named_paths(argv: Sequence[str]) -> list[Path]:
    """Return the current folder and the existing paths that a command names.

    Looking at the paths also mounts automounted folders.
    """
    found = [Path.cwd()]
    for word in _words(argv)[1:]:
        place = word if os.path.exists(word) else os.path.dirname(word)
        if place.strip("/") and os.path.exists(place):
            found.append(Path(os.path.realpath(place)))
    return list(dict.fromkeys(found))


def _scratch_places() -> list[Path]:
    """Return the folders in which a run's changes could be kept, those on disks first."""
    cache = platformdirs.user_cache_path()
    places = (tempfile.gettempdir(), "/var/tmp", "/tmp", cache, cache.parent)
    usable = dict.fromkeys(Path(each).resolve() for each in places if os.access(each, os.W_OK))
    return sorted(usable, key=mounts.is_in_memory)


def is_views_fault(error_text: str) -> bool:
    return bool(_ERRORS.search(error_text))


class View:
    """One run's private view of the files. The starter builds it from ``plan``."""

    def __init__(self, views: Views) -> None:
        self._views = views
        self._folder = Path(tempfile.mkdtemp(dir=views.folder))
        self._namespace: int | None = None
        self.plan: dict[str, Any] = {
            "folder": str(self._folder),
            "as_user": views.as_user,
            "mounts": [tuple(each) for each in views.mounts],
            "shared_bytes": max(1 << 20, int(_SHARE_FOR_SHARED_MEMORY * memory.available())),
        }

    def hold(self, pid: int) -> None:
        """Keep a process's mounts until ``close``, so that unmounting does not slow its exit."""
        with contextlib.suppress(OSError):
            self._namespace = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)

    def close(self, keeps_caches: bool) -> None:
        """Note what the run has changed, and throw it away."""
        for number, mount in enumerate(self._views.mounts):
            upper = self._folder / f"disk/{number}/upper"
            self._views.collect(upper, Path(mount.path), keeps_caches)
        self._views.in_background(self._remove)

    def _remove(self) -> None:
        remove_tree(self._folder / "disk")  # first, or unmounting would write it to the disk
        if self._namespace is not None:
            os.close(self._namespace)
        remove_tree(self._folder)


class Views:
    """A factory for the views of one study, which keeps what they share in ``folder``."""

    def __init__(self, folder: Path, named: Sequence[Path], as_user: bool) -> None:
        self.folder = folder
        self.as_user = as_user
        self.changed: set[Path] = set()  # the files that any run would have changed
        self._caches = Caches(Path.cwd())
        self._removals: list[threading.Thread] = []
        self._base = BaseLayer(folder / "base")
        usual = (os.path.expanduser("~"), tempfile.gettempdir(), "/tmp", "/var/tmp")
        folders = [*named, *(Path(each).resolve() for each in usual if os.path.isdir(each))]
        self.mounts = mounts.plan(self._base, folder, folders, as_user)
        if as_user:
            self._base.adopt(folders, named)
        free = shutil.disk_usage(folder).free
        self._spare_bytes = min(_SPARE_DISK_BYTES, free // 2)
        if mounts.is_in_memory(folder):
            most = int(_SHARE_OF_MEMORY * memory.available())
            self._spare_bytes = max(self._spare_bytes, free - most)

    def in_background(self, removal: Callable[[], None]) -> None:
        """Remove a view in a thread, so that waiting for the disk overlaps the next set-up."""
        thread = threading.Thread(target=removal)
        thread.start()
        self._removals.append(thread)

    def finish_removals(self) -> None:
        """Wait until the views of earlier runs are removed. Nothing may be timed before that."""
        for thread in list(self._removals):
            thread.join()
        self._removals = [thread for thread in self._removals if thread.is_alive()]

    def is_full(self) -> bool:
        """Whether the disk that holds the runs' changes has less free space than must be left."""
        return shutil.disk_usage(self.folder).free < self._spare_bytes

    def _note(self, path: Path, mine: os.stat_result) -> None:
        """Add a path to ``changed`` if the run's version differs from the real file.

        An overlay also copies a file that was only opened for writing, and that is no change.
        """
        try:
            real = path.lstat()
        except OSError:
            is_changed = not stat.S_ISCHR(mine.st_mode)
        else:
            facts = ("st_mode", "st_size", "st_mtime_ns")
            is_changed = any(getattr(mine, name) != getattr(real, name) for name in facts)
        if is_changed:
            self.changed.add(path)

    def collect(self, upper: Path, top: Path, keeps_caches: bool) -> None:
        """Record a run's changes to the folder ``top``, and update the caches in the base layer.

        ``upper`` is the overlay layer that holds those changes.
        """
        for place, _, names in os.walk(upper):
            folder = top / os.path.relpath(place, upper)
            is_cache = any(each in self._caches for each in (folder, *folder.parents))
            for changed, path in ((Path(place, name), folder / name) for name in names):
                mine = changed.lstat()
                if not is_cache:
                    self._note(path, mine)
                elif stat.S_ISCHR(mine.st_mode):  # the mark of a file that was removed
                    self._base.forget(path)
                elif keeps_caches:
                    self._base.keep(changed, path)

    def try_one(self) -> None:
        """Build one view as a test, and raise NoView if that fails."""
        view = View(self)
        with contextlib.closing(Starter()) as starter:
            process = subprocess.Popen(starter.argv, pass_fds=starter.pass_fds)
            try:
                starter.prepare([], {}, None, view.plan)
            finally:
                starter.close()
                process.wait()
                view.close(keeps_caches=False)


@contextlib.contextmanager
def views_for(argv: Sequence[str]) -> Iterator[Views]:
    """Yield the views for the runs of a command. Raise NoView on entry if none can be made."""
    if sys.platform != "linux":
        raise NoView("it needs Linux")
    if outside := _DELEGATING.intersection(map(os.path.basename, _words(argv))):
        raise NoView(f"{min(outside)} starts its program outside it")
    named = _named_paths(argv)
    reason = "there is no folder for its changes"
    # Root keeps its powers over other users' files only outside a user namespace.
    for as_user in (False, True) if os.geteuid() == 0 else (True,):
        for place in _scratch_places():
            with contextlib.ExitStack() as stack:
                try:
                    views = Views(stack.enter_context(scratch_folder(place)), named, as_user)
                    stack.callback(views.finish_removals)
                    views.try_one()
                except (NoView, OSError) as error:
                    reason = getattr(error, "strerror", None) or str(error)
                    continue
                yield views
                return
    raise NoView(reason)
