"""The knob ``allocator``."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from ..._errors import InputError
from ..._machine import procfs
from ..._runtimes.reading import Reading
from ..knob import Candidates, Knob, SearchContext

_FILES = {"jemalloc": ("jemalloc",), "tcmalloc": ("tcmalloc_minimal", "tcmalloc")}
_DEBIAN_PACKAGES = {"jemalloc": "libjemalloc2", "tcmalloc": "libtcmalloc-minimal4"}


@lru_cache
def allocator_library(name: str) -> str | None:
    """Return the library to preload for an allocator, or None if it is not installed."""
    import ctypes.util

    if sys.platform == "linux":
        for stem in _FILES[name]:
            for prefix in filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX"))):
                for path in sorted(Path(prefix, "lib").glob(f"lib{stem}.so*")):
                    return str(path)
            if library := ctypes.util.find_library(stem):
                return library
    return None


def loaded_allocator() -> str:
    maps = procfs.read("/proc/self/maps")
    return next((name for name in _FILES if f"/lib{name}" in maps), "system")


class Allocator(Knob):
    """The knob that preloads another malloc in place of glibc's."""

    name = "allocator"
    kind = "start-up"
    help = "A malloc to preload"
    choices = tuple(_FILES)
    frugal = ("jemalloc",)  # it fragments less than glibc
    excludes = ("heap",)
    variable_names = r"LD_PRELOAD|TCMALLOC_\w+"

    def check_here(self, value: str) -> None:
        if allocator_library(value) is None:
            raise InputError(f"{value} is not installed: on Debian it is {_DEBIAN_PACKAGES[value]}")

    def candidates(self, situation: SearchContext) -> Candidates:
        choices = self.choices if situation.thorough else ()
        return Candidates.beside_stock(*filter(allocator_library, choices))

    def variables(self, value: str, environ: Mapping[str, str]) -> dict[str, str]:
        library = allocator_library(value) or f"lib{value}.so"  # for a line to paste elsewhere
        return {"LD_PRELOAD": f"{library} {environ.get('LD_PRELOAD', '')}".strip()}

    def read_back(self) -> list[Reading]:
        return [Reading("malloc", self.name, loaded_allocator())]
