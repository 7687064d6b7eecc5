"""The knobs worth trying for a target on this machine, and the first guesses."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from threadbench._machine.identity import Machine
from threadbench._settings.catalogue import (
    INNER_KNOBS,
    KNOBS,
    MATH_KNOBS,
    MODEL_KNOBS,
    OUTER_KNOBS,
    POOL_KNOBS,
    THREAD_KNOBS,
    of_kind,
)
from threadbench._settings.knob import Situation

Point = dict[str, Any]  # only what differs from stock


@dataclass(frozen=True)
class Dimension:
    """A knob or parameter with the values that a search may try."""

    name: str
    values: tuple[Any, ...]
    stock: Any = None  # the value that stands for "leave it alone"; it need not be in ``values``

    @property
    def is_ordered(self) -> bool:
        return all(type(value) in (int, float) and value >= 0 for value in self.values)


@dataclass(frozen=True)
class Space:
    """All that a search may vary."""

    dimensions: tuple[Dimension, ...]
    cpu_budget: int
    own: frozenset[str] = frozenset()  # the user's knobs, whatever they are named

    def __getitem__(self, name: str) -> Dimension:
        return next(each for each in self.dimensions if each.name == name)

    def __contains__(self, name: str) -> bool:
        return any(each.name == name for each in self.dimensions)

    def without(self, names: Collection[str]) -> Space:
        return replace(self, dimensions=tuple(d for d in self.dimensions if d.name not in names))

    def point(self, wanted: Mapping[str, Any]) -> Point:
        """The nearest point to ``wanted``. A knob that it omits stays stock, if it may."""
        point = {}
        for each in self.dimensions:
            value = wanted.get(each.name, each.stock)
            if value not in each.values:
                if each.is_ordered and type(value) in (int, float):
                    value = min(each.values, key=lambda v, to=value: abs(v - to))  # type: ignore[misc]
                else:
                    value = each.stock if each.stock in each.values else each.values[0]
            if value != each.stock:
                point[each.name] = value
        return point

    def crowding(self, point: Point) -> float:
        """By what share of the budget the spinning pools outnumber it. They share one caller."""
        if point.get("wait") == "sleep" or "instances" in point:  # a share caps its pools
            return 0.0
        pools = (each for each in self.dimensions if each.name in MATH_KNOBS)
        threads = 1 + sum((point.get(each.name, each.stock) or 1) - 1 for each in pools)
        return float(max(0, threads / self.cpu_budget - 1))

    def is_sensible(self, point: Point) -> bool:
        """False for a point that oversubscribes, or whose knobs cancel each other."""
        point = {name: value for name, value in point.items() if name not in self.own}
        workers = point.get("workers", 1)
        outer = max(point.get(name, 1) for name in OUTER_KNOBS)
        inner = max(point.get(name, 1) for name in INNER_KNOBS)
        share = self.cpu_budget // point.get("instances", 1)
        return not (
            (workers > 1 and workers * point.get("intra_op", 1) > share)
            or (outer > 1 and inner > 1 and outer * inner > share)
            or ("instances" in point and any(point.get(k, 0) > share for k in THREAD_KNOBS))
            or ("instances" in point and "affinity" in point)
            or ("inter_op" in point and "execution" in self and "execution" not in point)
            or workers > point.get("micro_batch", workers)
            or ("allocator" in point and "heap" in point)
            or (point.get("compile") and any(k in point for k in MODEL_KNOBS if k != "compile"))
        )


def space_for(situation: Situation) -> Space:
    dimensions = []
    always = (*POOL_KNOBS, *of_kind("start-up"), *of_kind("live"))
    for name in dict.fromkeys((*always, *situation.offered)):
        candidates = KNOBS[name].candidates(situation)
        if len(candidates.values) > 1:
            dimensions.append(Dimension(name, *candidates))
    return Space(tuple(dimensions), situation.machine.cpu_budget)


def narrowed(space: Space, chosen: Mapping[str, Sequence[Any]], params: Mapping[str, Any]) -> Space:
    """The space with the user's values for some knobs, and their ``params`` as further knobs."""
    dimensions = {each.name: each for each in space.dimensions}
    stocks = {each.name: each.stock for each in space.dimensions} | dict(params)
    for name, values in chosen.items():
        stock = stocks.get(name)
        if name not in params and KNOBS[name].only_when_named:
            values = [None, *(each for each in values if each != KNOBS[name].as_stock)]
        distinct = dict.fromkeys(stock if value is None else value for value in values)
        dimension = Dimension(name, tuple(distinct), stock)
        if dimension.is_ordered:
            dimension = replace(dimension, values=tuple(sorted(distinct)))
        dimensions[name] = dimension
    kept = tuple(each for each in dimensions.values() if each.values != (each.stock,))
    return Space(kept, space.cpu_budget, frozenset(params))


def only_threads(point: Point) -> bool:
    return bool(point) and all(name in THREAD_KNOBS for name in point)


_FASTEST = {name: knob.likely for name, knob in KNOBS.items() if knob.likely is not None}
_MEMORY = {name: value for name, value in _FASTEST.items() if name not in MODEL_KNOBS}


def is_likely(name: str, value: Any) -> bool:
    return name in _FASTEST and bool(_FASTEST[name] == value)


def _distinct_points(space: Space, wanted: Sequence[Mapping[str, Any]]) -> list[Point]:
    points = [space.point(each) for each in wanted]
    return [each for at, each in enumerate(points) if each and each not in points[:at]]


def _ours(space: Space, wanted: Mapping[str, Any]) -> Point:
    return {name: value for name, value in wanted.items() if name not in space.own}


def _named_guesses(space: Space) -> list[Point]:
    """For the knobs that the user has asked to have tried, with and without our own kernels."""
    named = (each for each in space.dimensions if each.name not in space.own)
    values = [
        {each.name: value}
        for each in named
        if KNOBS[each.name].only_when_named
        for value in filter(None, each.values)
    ]
    layout = _MEMORY | {"memory_format": "channels_last"}
    others = [_FASTEST, layout, _MEMORY] if "compile" in space else [_FASTEST, layout]
    return [_ours(space, base) | each for base in others for each in values]


def _splits(space: Space, cores: int) -> list[Point]:
    """Ways to share the cores between workers and the threads of each."""
    outer = [name for name in OUTER_KNOBS if name in space and name not in space.own]
    if not outer:
        return []
    counts = dict.fromkeys([cores, max(1, cores // 2), max(1, cores // 4)])
    splits = [dict.fromkeys(outer, n) | dict.fromkeys(INNER_KNOBS, cores // n) for n in counts]
    return [dict.fromkeys(outer, 1), *splits]


def program_guesses(space: Space, machine: Machine, is_live: bool) -> list[Point]:
    """For a command, in which models may be all of the work or a part of it.

    Where trials share a run, they also share the start-up knobs that most often win.
    """
    fastest = _ours(space, _FASTEST)
    memory = _ours(space, _MEMORY) if is_live else {}
    if not (is_live or any(name in space for name in MODEL_KNOBS)):
        return guesses(space, machine)
    plain = [memory | each for each in guesses(space.without(MODEL_KNOBS), machine)]
    first = [*_named_guesses(space), fastest, fastest | _ours(space, {"linear": None})]
    return _distinct_points(space, [*first, *(fastest | each for each in plain[:1]), *plain])


def guesses(space: Space, machine: Machine) -> list[Point]:
    """Points that often win, the likeliest first."""
    budget = machine.cpu_budget
    cores = max(1, budget // (machine.threads_per_core or 1))
    fastest = _FASTEST
    memory = _MEMORY
    layout = memory | {"memory_format": "channels_last"}
    # Pools that take turns spin against each other, and those under a user's pool multiply.
    one_pool = dict.fromkeys(INNER_KNOBS, 1) | {"numba": None, "intra_op": cores}
    half = dict.fromkeys(INNER_KNOBS, max(1, cores // 2))
    wanted: list[Mapping[str, Any]]
    if "memory_format" in space or "conv" in space:
        wanted = [fastest, layout, one_pool, half]
    else:
        serial = dict.fromkeys(INNER_KNOBS, 1)
        wanted = [
            one_pool,
            one_pool | memory,
            half | memory,
            serial | memory,
            memory,
            {"wait": "sleep"},
        ]
    wanted[:0] = _splits(space, cores)
    if "linear" in space and "conv" in space:  # where MKL is at its best, oneDNN may lose
        wanted.insert(1, fastest | {"linear": None})
    elif "linear" in space:
        wanted.insert(0, fastest)
    if "workers" in space:
        wanted.append(fastest | {"workers": cores})
    if "micro_batch" in space:
        wanted.append(fastest | {"micro_batch": max(4, cores)})
    if cores > 8:
        wanted.append(fastest | dict.fromkeys(INNER_KNOBS, cores // 8))
    if "inter_op" in space:
        wanted.append({"intra_op": 1, "inter_op": cores, "execution": "parallel"})
    if "instances" in space:
        counts = (cores, cores // 4, machine.numa_nodes)
        wanted[1:1] = [each | {"instances": n} for n in counts if n > 1 for each in (fastest, {})]
    ours = _named_guesses(space) + [_ours(space, each) for each in wanted]
    # Of the user's knobs nothing is known, so each is tried at its far end.
    own = (each for each in space.dimensions if each.name in space.own)
    ours += [{each.name: each.values[0 if each.values[-1] == each.stock else -1]} for each in own]
    return _distinct_points(space, ours)
