"""Tools to control a library that has no setter, through its calls, objects or variables."""

from __future__ import annotations

import functools
import gc
import os
import sys
from collections.abc import Callable
from typing import Any


def intercept(owner: Any, name: str, handler: Callable[..., Any]) -> None:
    """Send calls of a function or method to ``handler``, which gets the original first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def intercepted(*args: Any, **kwargs: Any) -> Any:
        return handler(original, *args, **kwargs)

    setattr(owner, name, intercepted)


def instances(kind: type) -> list[Any]:
    """Return the live instances of a Python class."""
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def compiled_instances(kind: type) -> list[Any]:
    """Return the live instances of a compiled class.

    The garbage collector does not list such objects, so they are sought in the objects and frames
    that hold them.
    """
    holders = gc.get_objects()
    for innermost in sys._current_frames().values():
        frame: Any = innermost
        while frame:
            holders += frame.f_locals.values()
            frame = frame.f_back
    held = gc.get_referents(*holders)
    plain = (each for each in held if type(each) in (dict, tuple) and not gc.is_tracked(each))
    everything = (*holders, *held, *gc.get_referents(*plain))
    return list({id(each): each for each in everything if type(each) is kind}.values())


class Variable:
    """An environment variable that is overridden for a while."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._is_overridden = False
        self._stock: str | None = None

    def override(self, value: object) -> None:
        """Set the variable to ``value``, or restore its original state if ``value`` is None."""
        if value is not None:
            if not self._is_overridden:
                self._stock = os.environ.get(self._name)
            os.environ[self._name] = str(value)
        elif self._is_overridden and self._stock is None:
            os.environ.pop(self._name, None)
        elif self._is_overridden and self._stock is not None:
            os.environ[self._name] = self._stock
        self._is_overridden = value is not None
