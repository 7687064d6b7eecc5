"""``algorithm="auto"``: time the candidates once for each problem, and remember the fastest."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from statistics import median
from time import perf_counter
from typing import Any, TypeVar

from .._scopes.rest import let_pools_rest
from .._scopes.stack import own_stack
from .._scopes.step_tuner import EqualSteps, StepTuner
from . import _threads

MAX_REMEMBERED = 4096
_SECONDS_EACH = 0.03
_CALLS = 4  # at least, since the first pays for set-up and the second may for memory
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
        if min(times) > EqualSteps.LONG_STEP or (
            len(times) > 1 and min(times) > _HOPELESS * to_beat
        ):
            return min(times)
    return median(times[1:])


def _race(calls: Mapping[Name, Callable[[], object]]) -> Name:
    """Time the candidates and return the fastest one's name.

    The first candidate, torch's own, wins unless another beats it.
    """
    names = list(calls)
    tuner = StepTuner(len(names), EqualSteps())
    best = math.inf
    while tuner.winner is None:
        seconds = _typical_call(calls[names[tuner.current]], best)
        best = min(best, seconds)
        tuner.note(seconds)
    return names[tuner.winner]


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
