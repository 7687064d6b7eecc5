"""Finding the loaded BLAS and OpenMP libraries, and any that are registered, through threadpoolctl.

threadpoolctl is loaded from its file under a private name. So it works in a Python that has not
installed it, and the program's own ``import threadpoolctl`` does what it always does.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

from .injection import threadpoolctl_path

Controller = Any  # a threadpoolctl.LibController
_SET_ON_IMPORT = "KMP_DUPLICATE_LIB_OK"
_RTLD_DI_LINKMAP = 2


@cache
def _private_copy() -> Any:
    """Load threadpoolctl from its file under a private name, or return None if none is known."""
    name = f"{__package__}.threadpoolctl"
    path = threadpoolctl_path()
    spec = spec_from_file_location(name, path) if path else None
    if spec is None or spec.loader is None:
        return None
    module = sys.modules[name] = module_from_spec(spec)
    was_set = _SET_ON_IMPORT in os.environ
    spec.loader.exec_module(module)
    if not was_set:
        os.environ.pop(_SET_ON_IMPORT, None)
    return module


def _programs_classes() -> list[type]:
    """The controller classes of the program's own threadpoolctl, which has no public list."""
    return getattr(sys.modules.get("threadpoolctl"), "_ALL_CONTROLLERS", [])


def is_third_party(kind: type) -> bool:
    return kind.__module__.rpartition(".")[2] != "threadpoolctl"


def registered_classes() -> list[Any]:
    """The classes that have been given to ``threadpoolctl.register``."""
    return list(filter(is_third_party, _programs_classes()))


def is_per_thread(controller: Controller) -> bool:
    """Whether a count holds only for the thread that sets it, as threadpoolctl finds by trial."""
    tried = _private_copy().LibController.info(controller, debugging_info=True)
    return bool(tried["thread_limit_scope"] == "current_thread")


class _LinkMap(ctypes.Structure):
    """The public head of the dynamic loader's record of one library."""

    _fields_ = (
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    )


class Scanner:
    """A finder of newly loaded libraries, which runs threadpoolctl's scan only when needed.

    A scan takes milliseconds, while checking the end of the loader's list takes nanoseconds.
    """

    def __init__(self) -> None:
        self._modules = self._classes = 0
        self._tail: _LinkMap | None = None
        self._files: set[bytes] = set()
        self._found: set[str] = set()
        self._head = ctypes.c_void_p()
        process = ctypes.CDLL(None)
        if hasattr(process, "dlinfo"):
            handle = ctypes.c_void_p(process._handle)
            process.dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(self._head))

    def has_news(self) -> bool:
        """Whether anything has been imported, loaded or registered since ``new_controllers``."""
        return (
            len(sys.modules) != self._modules
            or bool(self._tail and self._tail.next)
            or len(_programs_classes()) != self._classes
        )

    def _loaded_files(self) -> Iterator[bytes]:
        link = self._head.value
        while link:
            self._tail = _LinkMap.from_address(link)
            yield self._tail.name or b""
            link = self._tail.next

    def new_controllers(self) -> list[Controller]:
        """Return a controller for each loaded library that no earlier call has returned."""
        self._modules = len(sys.modules)
        has_new_classes = len(_programs_classes()) != self._classes
        self._classes = len(_programs_classes())
        files = set(self._loaded_files()) - self._files
        self._files |= files
        # An import loads hundreds of extension modules, and none of them is a BLAS or an OpenMP.
        has_new_library = any(b".cpython-" not in name for name in files) or not self._head.value
        controllers = []
        if has_new_library and _private_copy():
            controllers += _private_copy().ThreadpoolController().lib_controllers
        if (files or has_new_classes or has_new_library) and registered_classes():
            theirs = sys.modules["threadpoolctl"].ThreadpoolController().lib_controllers
            controllers += [each for each in theirs if is_third_party(type(each))]
        new = {each.filepath: each for each in controllers if each.filepath not in self._found}
        self._found.update(new)
        return list(new.values())
