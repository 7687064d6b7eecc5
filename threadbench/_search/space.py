"""The knobs worth trying for a target on this machine, and which of their values go together."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from threadbench._search.point import Point
from threadbench._settings.catalogue import (
    INNER_KNOBS,
    KNOBS,
    MATH_KNOBS,
    OUTER_KNOBS,
    POOL_KNOBS,
    THREAD_KNOBS,
    of_kind,
)
from threadbench._settings.knob import Knob, SearchContext


@dataclass(frozen=True)
class Dimension:
    """A knob or parameter with the values that a search may try."""

    name: str
    values: tuple[Any, ...]
    stock: Any = None  # the value that stands for "leave it alone"; it need not be in ``values``
    # The values that other knobs take once this one is set. It is left out of the repr, from
    # which a shared study's file name is made.
    implies: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def is_ordered(self) -> bool:
        return all(type(value) in (int, float) and value >= 0 for value in self.values)

    def nearest(self, wanted: Any) -> Any:
        if wanted in self.values:
            return wanted
        if self.is_ordered and type(wanted) in (int, float):
            return min(self.values, key=lambda value: abs(value - wanted))
        return self.stock if self.stock in self.values else self.values[0]


@dataclass(frozen=True)
class Space:
    """The knobs and parameters that a search may vary, with the CPU budget that they must fit."""

    dimensions: tuple[Dimension, ...]
    cpu_budget: int
    own: frozenset[str] = frozenset()  # the user's knobs, whatever they are named
    processes: tuple[str, ...] = ()  # the user's knobs that count processes, which share the CPUs

    def __getitem__(self, name: str) -> Dimension:
        return next(each for each in self.dimensions if each.name == name)

    def __contains__(self, name: str) -> bool:
        return any(each.name == name for each in self.dimensions)

    @cached_property
    def knobs(self) -> dict[str, Knob]:
        """The dimensions that are threadbench's knobs, and not the user's."""
        return {d.name: KNOBS[d.name] for d in self.dimensions if d.name not in self.own}

    def without(self, names: Collection[str]) -> Space:
        return replace(self, dimensions=tuple(d for d in self.dimensions if d.name not in names))

    def implied(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values that a point's knobs imply for other knobs.

        The point's own value for such a knob, if it has one, takes precedence over these.
        """
        own = (each.implies for each in self.dimensions if point.get(each.name))
        return {name: value for each in own for name, value in each.items() if name in self.knobs}

    def point(self, wanted: Mapping[str, Any]) -> Point:
        """Return the point nearest to ``wanted``, without the values that would change nothing."""
        chosen = {d.name: d.nearest(wanted.get(d.name, d.stock)) for d in self.dimensions}
        anyway = {name: knob.as_stock for name, knob in self.knobs.items()} | self.implied(chosen)

        def is_idle(each: Dimension) -> bool:
            value = chosen[each.name]
            may_be_left_out = each.name in anyway and each.stock in each.values
            return value == each.stock or (may_be_left_out and value == anyway[each.name])

        return Point({d.name: chosen[d.name] for d in self.dimensions if not is_idle(d)})

    def is_sensible(self, point: Mapping[str, Any]) -> bool:
        """Return False if a point oversubscribes the CPUs, or its knobs cancel each other."""
        ours = {name: value for name, value in point.items() if name in self.knobs}
        knobs = [self.knobs[name] for name in ours]
        copies = math.prod(point.get(name, self[name].stock) or 1 for name in self.processes)
        cpus = max(1, self.cpu_budget // copies)
        pools = (name for name in MATH_KNOBS if name in self.knobs)
        if copies > 1 and any((ours.get(name) or self[name].stock or 0) > cpus for name in pools):
            return False
        for knob in knobs:
            if knob.kind == "scaling":  # each copy has a share of the CPUs
                cpus //= ours[knob.name]
                if any(ours.get(name, 0) > cpus for name in THREAD_KNOBS):
                    return False
        outer = max(ours.get(name, 1) for name in OUTER_KNOBS)
        inner = max(ours.get(name, 1) for name in INNER_KNOBS)
        if outer > 1 and inner > 1 and outer * inner > cpus:
            return False
        return not any(self._conflicts(knob, ours, cpus) for knob in knobs)

    def _conflicts(self, knob: Knob, point: Mapping[str, Any], cpus: int) -> bool:
        value = point[knob.name]
        return bool(
            any(name in point for name in knob.excludes)
            or any(name in self.knobs and name not in point for name in knob.requires)
            or (knob.divides and value * point.get(knob.divides, 1) > cpus)
            or (knob.at_most and value > point.get(knob.at_most, value))
        )

    def sensible(self, wanted: Mapping[str, Any]) -> Point:
        """Return the point nearest to ``wanted``, less knobs that conflict with earlier ones."""
        whole = self.point(wanted)
        if self.is_sensible(whole):
            return whole
        kept = Point()
        for name, value in whole.items():
            if self.is_sensible(kept | {name: value}):
                kept |= {name: value}
        return self.point(kept)


def space_for(situation: SearchContext) -> Space:
    dimensions = []
    always = (*POOL_KNOBS, *of_kind("start-up"), *of_kind("live"))
    for name in dict.fromkeys((*always, *situation.offered)):
        candidates = KNOBS[name].candidates(situation)
        if len(candidates.values) > 1:
            dimensions.append(Dimension(name, *candidates, KNOBS[name].implies))
    return Space(tuple(dimensions), situation.machine.cpu_budget)


def narrowed(space: Space, chosen: Mapping[str, Sequence[Any]], params: Mapping[str, Any]) -> Space:
    """Return ``space`` with the ``chosen`` values in place of each named dimension's own.

    A name in ``params`` is a knob of the user's, and ``params`` holds its stock value.
    """
    dimensions = {each.name: each for each in space.dimensions}
    stocks = {each.name: each.stock for each in space.dimensions} | dict(params)
    for name, values in chosen.items():
        stock = stocks.get(name)
        if name not in params and KNOBS[name].only_when_named:
            values = [None, *(each for each in values if each != KNOBS[name].as_stock)]
        distinct = dict.fromkeys(stock if value is None else value for value in values)
        implies = {} if name in params else KNOBS[name].implies
        dimension = Dimension(name, tuple(distinct), stock, implies)
        if dimension.is_ordered:
            dimension = replace(dimension, values=tuple(sorted(distinct)))
        dimensions[name] = dimension
    kept = tuple(each for each in dimensions.values() if each.values != (each.stock,))
    return Space(kept, space.cpu_budget, frozenset(params))


def only_threads(settings: Mapping[str, Any]) -> bool:
    return bool(settings) and all(name in THREAD_KNOBS for name in settings)
