"""The knobs worth trying for a target on this machine, and the first guesses."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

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

    def spelled_out(self, point: Point) -> Point:
        """With the count that each worker gets where none is set: they share torch's."""
        if "workers" not in point or "workers" in self.own or "intra_op" in point:
            return point
        return self.point(point | {"intra_op": max(1, self.cpu_budget // (point["workers"] or 1))})

    def crowding(self, point: Point) -> float:
        """By what share of the budget the spinning pools outnumber it. They share one caller."""
        if point.get("wait") == "sleep" or "instances" in point:  # a share caps its pools
            return 0.0
        if "intra_op" in point and "workers" not in self.own:  # that is each worker's count
            point = point | {"intra_op": (point["intra_op"] or 1) * (point.get("workers") or 1)}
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
