"""A checkout of one git revision, and the environment that makes a program import from it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

Origins = list[tuple[str, str]]  # each loaded module's name and file
_INSTALLED = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class Checkout:
    """The files of one git revision, checked out in a temporary worktree."""

    name: str  # as the user wrote it
    commit: str
    repository: Path  # the user's own tree
    tree: Path
    folder: Path  # the place in ``tree`` that matches the user's working directory
    borrowed: frozenset[Path] = frozenset()  # benchmark files copied in from the user's tree

    def _is_users(self, path: Path) -> bool:
        """Return whether a path is in the user's tree, and not in a Python environment there."""
        if not path.is_relative_to(self.repository) or path.is_relative_to(self.tree):
            return False
        inside = path.relative_to(self.repository)
        folders = (self.repository / each for each in (inside, *inside.parents[:-1]))
        return not _INSTALLED & set(inside.parts) and not any(
            (each / "pyvenv.cfg").exists() or (each / "conda-meta").exists() for each in folders
        )

    def moved(self, path: str) -> str:
        """Map an absolute path in the user's tree into this checkout. Other paths are unchanged."""
        if not os.path.isabs(path):
            return path
        real = Path(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        return str(self.tree / real.relative_to(self.repository)) if self._is_users(real) else path

    def moved_argument(self, word: str) -> str:
        if os.path.isabs(word):
            there = self.moved(word)
            return there if os.path.lexists(there) else word
        # What git does not track, such as data or an environment, is the user's on both sides.
        untracked = os.path.lexists(word) and not os.path.lexists(self.folder / word)
        return os.path.abspath(word) if untracked and ("/" in word or "." in word) else word

    def _roots(self) -> list[Path]:
        return [each for each in (self.tree, self.tree / "src") if each.is_dir()]

    def _search_path(self, entries: Iterable[str]) -> list[str]:
        """Return an import path with the checkout's roots first, to hide any installed copy."""
        moved = (self.moved(os.path.abspath(entry)) for entry in entries if entry)
        return list(dict.fromkeys([*map(str, self._roots()), *moved]))

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the environment variables for a program that runs in this checkout."""
        editable = [entry for entry in sys.path[1:] if self.moved(entry) != entry]
        given = environ["PYTHONPATH"].split(os.pathsep) if environ.get("PYTHONPATH") else []
        entries = [*(entry or os.curdir for entry in given), *editable]
        path = os.pathsep.join(self._search_path(entries))
        return {**environ, "PYTHONPATH": path, "PWD": str(self.folder)}

    def enter(self) -> None:
        """Switch this process's variables, import path and working directory to this checkout."""
        os.environ.update(self.environment(os.environ))
        sys.path[:] = self._search_path(sys.path)
        os.chdir(self.folder)

    def first_stray(self, origins: Origins) -> tuple[str, str] | None:
        """Return the name and file of a project module loaded from elsewhere, if any."""
        packages = {
            each.parent.name for root in self._roots() for each in root.glob("*/__init__.py")
        }
        for name, file in origins:
            top = name.partition(".")[0]
            path = Path(file)
            if top.lstrip("_").startswith("threadbench") or top == "sitecustomize":
                continue  # threadbench's own modules are the same on both sides
            shadowed = top in packages - sys.stdlib_module_names
            if self._is_users(path) or (shadowed and not path.is_relative_to(self.tree)):
                return name, file
        return None

    def own_files(self, origins: Origins) -> list[str]:
        paths = {Path(file) for _, file in origins} - self.borrowed
        return sorted(str(p.relative_to(self.tree)) for p in paths if p.is_relative_to(self.tree))
