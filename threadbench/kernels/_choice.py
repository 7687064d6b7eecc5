"""``algorithm="auto"``: time the candidates once for each problem, and remember the fastest."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from statistics import median
from time import perf_counter
from typing import Any, TypeVar

from threadbench._runtimes.rest import let_pools_rest
from threadbench._runtimes.stack import own_stack
from threadbench.kernels import _threads

MAX_REMEMBERED = 4096
_SECONDS_EACH = 0.03
_CALLS = 4  # at least, since the first pays for set-up and the second may for memory
_LONG_CALL = 0.3  # beside this the set-up is small, and one call is enough
_MARGIN = 1.07
_CLOSE = 1.4
_HOPELESS = 2.0

Name = TypeVar("Name", bound=Hashable)
remembered: dict[Hashable, Any] = {}


def _typical_call(call: Callable[[], object], to_beat: float) -> float:
    if to_beat > 1e-3:  # shorter calls use no threads that could still be spinning
        let_pools_rest()
    times: list[float] = []
    while len(times) < _CALLS or (sum(times[1:]) < _SECONDS_EACH and len(times) < 50):
        started = perf_counter()
        call()
        times.append(perf_counter() - started)
        if min(times) > _LONG_CALL or (len(times) > 1 and min(times) > _HOPELESS * to_beat):
            return min(times)
    return median(times[1:])


def _race(calls: Mapping[Name, Callable[[], object]]) -> Name:
    """Close rivals are timed a second time. The first, which is torch's own, has to be beaten."""
    seconds: dict[Name, float] = {}
    for name, call in calls.items():
        seconds[name] = _typical_call(call, min(seconds.values(), default=math.inf))
    best = min(seconds.values())
    close = [name for name in calls if seconds[name] < _CLOSE * best]
    if len(close) > 1 and best < _LONG_CALL:
        for name in close:
            seconds[name] = math.sqrt(seconds[name] * _typical_call(calls[name], best))
    seconds[next(iter(calls))] /= _MARGIN
    return min(close, key=seconds.__getitem__)


def fastest(
    problem: Hashable, candidates: Callable[[], Mapping[Name, Callable[[], object]]]
) -> Name:
    """The best candidate's name for this problem under the caller's thread limits."""
    import torch  # every choice has a candidate that runs on it

    key = (
        problem,
        own_stack().innermost("threads"),
        _threads.enclosing("blas"),
        torch.get_num_threads(),
    )
    name: Name | None = remembered.get(key)
    if name is None:
        name = _race(candidates())
        if len(remembered) >= MAX_REMEMBERED:
            remembered.clear()
        name = remembered.setdefault(key, name)
    return name
