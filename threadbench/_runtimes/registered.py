"""Libraries whose makers have given ``threadpoolctl.register`` a controller for them."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Iterable
from typing import Any

from .controllers import Controller, registered_classes
from .native import pool_by_trial
from .patching import intercept
from .pool import Pool
from .runtime import Runtime

_SUFFIX = " (registered)"
_USER_APIS = ("blas", "openmp")  # a controller of one of these kinds gets the knob of that name


class Registered(Runtime):
    """One runtime for all libraries that are registered with threadpoolctl.

    No variable is known for any of them, so only code can limit them.
    """

    name = knob = "registered"
    knob_help = "Threads of each library that is registered with threadpoolctl"
    package = "threadpoolctl"
    needs_code = True

    def __init__(self) -> None:
        self.listeners: list[Callable[[], None]] = []  # called when there may be a new library
        self._names: dict[str, str] = {}  # the pool's name for each prefix of a file's name
        self._watches_registering = self._watches_loading = False

    def learn(self, internal_api: str, prefixes: Iterable[str]) -> None:
        """From now on, recognise the threads that start in files with these names."""
        self._names |= dict.fromkeys(prefixes, internal_api + _SUFFIX)
        self.threads_file = f"(?i)/({'|'.join(map(re.escape, self._names))})[^/]*$"

    def _telling_listeners(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        self._watch_loading()
        for listener in self.listeners:
            listener()
        return result

    def _watch_loading(self) -> None:
        """Hook ``ctypes.CDLL``, which may load a registered library unseen by any import hook."""
        if not self._watches_loading and registered_classes():
            self._watches_loading = True
            intercept(ctypes.CDLL, "__init__", self._telling_listeners)

    def in_package(self, module: Any) -> Pool | None:
        """Watch threadpoolctl for later registrations. It has no pool itself, so return None."""
        if hasattr(module, "register") and not self._watches_registering:
            self._watches_registering = True
            intercept(module, "register", self._telling_listeners)
            self._watch_loading()
        return None

    def in_library(self, controller: Controller) -> Pool | None:
        self.learn(controller.internal_api, controller.filename_prefixes)
        knob = controller.user_api if controller.user_api in _USER_APIS else self.knob
        return pool_by_trial(controller.internal_api + _SUFFIX, knob, controller)

    def has(self, library: str) -> bool:
        return library.endswith(_SUFFIX)

    def has_knob(self, knob: str) -> bool:
        return knob in (self.knob, *_USER_APIS)

    def pool_name(self, path: str) -> str:
        file = path.rpartition("/")[2].lower()
        return next(name for prefix, name in self._names.items() if file.startswith(prefix.lower()))
