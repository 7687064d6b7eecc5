"""How users declare a workload."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__threadbench_workload__"


def workload(function: F) -> F:
    """Mark a function as the untimed set-up of a benchmark.

    The function runs in a worker process, and its parameters are what a sweep can vary. A
    parameter named ``device``, or named after a workload knob such as ``micro_batch``, declares
    that the function applies that setting itself.

    Args:
        function: The set-up. It returns what is timed: a ``Model``, a callable, a ``Phase``, or a
            dict that maps phase names to callables or ``Phase`` objects.

    Returns:
        The same function, marked.

    Example:
        >>> import threadbench as tb
        >>> @tb.workload
        ... def total(n=1000):
        ...     numbers = list(range(n))  # not timed
        ...     return lambda: sum(numbers)  # timed
        >>> total(n=4)()
        6
    """
    setattr(function, _MARK, True)
    return function


def is_workload(function: object) -> bool:
    return getattr(getattr(function, "func", function), _MARK, False) is True


@dataclass(frozen=True)
class Phase:
    """A call to time, with optional untimed set-up and the amount of work that it does.

    Args:
        run: The function to time. It takes no arguments.
        setup: A function that runs untimed before each call of ``run``.
        items: The items that one call processes, from which items/s is reported.
        flops: The floating-point operations in one call, from which GFLOP/s is reported.
        bytes: The bytes that one call moves, from which GB/s is reported.

    Returns:
        An immutable phase, for a ``workload`` function to return.

    Example:
        >>> import threadbench as tb
        >>> @tb.workload
        ... def sorting(n=1000):
        ...     numbers = list(range(n))
        ...     return tb.Phase(numbers.sort, setup=numbers.reverse, items=n)
        >>> sorting().items
        1000
    """

    run: Callable[[], object]
    setup: Callable[[], object] | None = None
    items: float | None = None
    flops: float | None = None
    bytes: float | None = None

    def __post_init__(self) -> None:
        if not callable(self.run) or not (self.setup is None or callable(self.setup)):
            raise TypeError("a Phase's run and setup are functions: pass them without calling them")
