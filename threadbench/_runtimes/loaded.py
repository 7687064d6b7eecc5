"""Noticing cheaply that a library has been loaded."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator

_RTLD_DI_LINKMAP = 2


class _LinkMap(ctypes.Structure):
    """The public head of the dynamic loader's record of one library."""

    _fields_ = (
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    )


class Libraries:
    """Watches the loader's list, in a fraction of a microsecond where a scan takes milliseconds."""

    def __init__(self) -> None:
        self._process = ctypes.CDLL(None)
        self._tail: _LinkMap | None = None
        self._modules = 0
        self._seen: set[bytes] = set()
        self._head = ctypes.c_void_p()
        if hasattr(self._process, "dlinfo"):
            handle = ctypes.c_void_p(self._process._handle)
            self._process.dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(self._head))

    def grown(self) -> bool:
        """Whether anything has been loaded or imported since ``new_paths``."""
        return len(sys.modules) != self._modules or bool(self._tail and self._tail.next)

    def _names(self) -> Iterator[bytes]:
        if sys.platform == "darwin":
            self._process._dyld_get_image_name.restype = ctypes.c_char_p
            yield from map(
                self._process._dyld_get_image_name, range(self._process._dyld_image_count())
            )
        link = self._head.value
        while link:
            self._tail = _LinkMap.from_address(link)
            yield self._tail.name
            link = self._tail.next

    def new_paths(self) -> list[str]:
        """The files that have been loaded since the last call."""
        self._modules = len(sys.modules)
        names = [name for name in self._names() if name and name not in self._seen]
        self._seen.update(names)
        return [os.path.realpath(os.fsdecode(name)) for name in names]
