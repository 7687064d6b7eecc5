"""How users declare a workload."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__threadbench_workload__"


def workload(function: F) -> F:
    """Mark a function as the untimed set-up of a benchmark. Its parameters become axes.

    It returns what is timed: a ``Model``, a callable, a ``Phase``, or a dict of the last two by
    phase name. A parameter named ``device`` or after a workload knob says "I offer this".
    """
    setattr(function, _MARK, True)
    return function


def is_workload(function: object) -> bool:
    return getattr(getattr(function, "func", function), _MARK, False) is True


@dataclass(frozen=True)
class Phase:
    """A call to time. ``setup`` runs untimed before each call.

    ``items``, ``flops`` and ``bytes`` are the work in one call, and add items/s, GFLOP/s and GB/s.
    """

    run: Callable[[], object]
    setup: Callable[[], object] | None = None
    items: float | None = None
    flops: float | None = None
    bytes: float | None = None

    def __post_init__(self) -> None:
        if not callable(self.run) or not (self.setup is None or callable(self.setup)):
            raise TypeError("a Phase's run and setup are functions: pass them without calling them")
