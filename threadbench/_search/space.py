"""The knobs worth trying for a target on this machine, and the first guesses."""

from __future__ import annotations

import platform
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from threadbench._machine.identity import Machine
from threadbench._records.schema import Runtime
from threadbench._settings.knobs import KNOBS, POOL_KNOBS, THREAD_KNOBS
from threadbench._settings.variables import allocator_library

Point = dict[str, Any]  # only what differs from stock
_AS_STOCK = ("contiguous", "blas", False)  # values that ask for what happens anyway
_MICRO_BATCHES = (1, 2, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Dimension:
    name: str
    values: tuple[Any, ...]
    stock: Any = None  # the value that stands for "leave it alone"; it need not be in ``values``

    @property
    def is_ordered(self) -> bool:
        return all(type(value) in (int, float) and value >= 0 for value in self.values)


@dataclass(frozen=True)
class Space:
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
        found = {}
        for each in self.dimensions:
            value = wanted.get(each.name, each.stock)
            if value not in each.values:
                if each.is_ordered and type(value) in (int, float):
                    value = min(each.values, key=lambda v, to=value: abs(v - to))  # type: ignore[misc]
                else:
                    value = each.stock if each.stock in each.values else each.values[0]
            if value != each.stock:
                found[each.name] = value
        return found

    def crowding(self, point: Point) -> float:
        """By what share of the budget the spinning pools outnumber it. They share one caller."""
        if point.get("wait") == "sleep" or "instances" in point:  # a share caps its pools
            return 0.0
        pools = (each for each in self.dimensions if each.name in POOL_KNOBS)
        threads = 1 + sum((point.get(each.name, each.stock) or 1) - 1 for each in pools)
        return float(max(0, threads / self.cpu_budget - 1))

    def is_sensible(self, point: Point) -> bool:
        """False for a point that oversubscribes, or whose knobs cancel each other."""
        point = {name: value for name, value in point.items() if name not in self.own}
        workers, share = point.get("workers", 1), self.cpu_budget // point.get("instances", 1)
        return not (
            (workers > 1 and workers * point.get("intra_op", 1) > share)
            or ("instances" in point and any(point.get(k, 0) > share for k in THREAD_KNOBS))
            or ("instances" in point and "affinity" in point)
            or ("inter_op" in point and "execution" in self and "execution" not in point)
            or workers > point.get("micro_batch", workers)
            or ("allocator" in point and "heap" in point)
        )


def ladder(most: int, *also: int) -> tuple[int, ...]:
    """1, 2, 3, 4, 6, 8, 12 and so on, ending at ``most``."""
    steps = {base << shift for base in (1, 3) for shift in range(most.bit_length())}
    return tuple(sorted(count for count in {*steps, *also, most} if 0 < count <= most))


def _counts(name: str, values: Sequence[int], stock: int) -> Dimension:
    return Dimension(name, tuple(sorted({*values, stock})), stock)


def _thread_dimensions(machine: Machine, runtimes: Sequence[Runtime]) -> list[Dimension]:
    budget = machine.cpu_budget
    cores = budget // (machine.threads_per_core or 1)
    landmarks = (cores, cores // machine.numa_nodes, cores // (machine.sockets or 1))
    found = []
    for knob in POOL_KNOBS:
        if pools := [each for each in runtimes if each.knob == knob]:
            most = min(budget, *(pool.maximum or budget for pool in pools))
            found.append(
                _counts(knob, ladder(most, *landmarks), max(pool.threads for pool in pools))
            )
    return found


def space_for(
    machine: Machine,
    runtimes: Sequence[Runtime],
    offered: Mapping[str, tuple[Any, ...]],
    batch: int | None,
    inter_op: int | None,
    thorough: bool = False,
) -> Space:
    """``inter_op`` is the stock count, if it matters. ``thorough`` adds pinning and mallocs."""
    budget = machine.cpu_budget
    found = _thread_dimensions(machine, runtimes)
    if inter_op:
        found.append(_counts("inter_op", (1, max(1, budget // 2), budget), inter_op))
    if any(each.knob != "numba" for each in runtimes):
        found.append(Dimension("wait", (None, "sleep", "spin")))
    if platform.libc_ver()[0] == "glibc":
        found.append(Dimension("heap", (None, "keep")))
    if any(each.library == "torch" for each in runtimes) and machine.huge_pages in (
        "madvise",
        "always",
    ):
        found.append(Dimension("huge_pages", (None, True)))
    if thorough:
        installed = filter(allocator_library, KNOBS["allocator"].choices)
        found.append(Dimension("allocator", (None, *installed)))
        if runtimes and machine.cpus > 2:
            placements = ("compact", "spread") if machine.numa_nodes > 1 else ("compact",)
            found.append(Dimension("affinity", (None, *placements)))
    for knob, choices in offered.items():
        if knob == "instances":
            found.append(_counts(knob, [n for n in ladder(budget) if budget % n <= budget // 8], 1))
        elif knob == "workers":
            found.append(_counts(knob, ladder(min(budget, batch or budget)), 1))
        elif knob == "micro_batch":
            found.append(
                _counts(knob, [n for n in _MICRO_BATCHES if n < (batch or 512)], batch or 512)
            )
        else:
            found.append(Dimension(knob, (None, *(c for c in choices if c not in _AS_STOCK))))
    return Space(tuple(each for each in found if len(each.values) > 1), budget)


def narrowed(space: Space, chosen: Mapping[str, Sequence[Any]], params: Mapping[str, Any]) -> Space:
    """The space with the user's values for some knobs, and their ``params`` as further knobs."""
    found = {each.name: each for each in space.dimensions}
    for name, values in chosen.items():
        stock = params[name] if name in params else found[name].stock if name in found else None
        dimension = Dimension(
            name, tuple(dict.fromkeys(stock if v is None else v for v in values)), stock
        )
        found[name] = (
            replace(dimension, values=tuple(sorted(dimension.values)))
            if dimension.is_ordered
            else dimension
        )
    kept = tuple(each for each in found.values() if each.values != (each.stock,))
    return Space(kept, space.cpu_budget, frozenset(params))


def only_threads(point: Point) -> bool:
    return bool(point) and all(name in THREAD_KNOBS for name in point)


def guesses(space: Space, machine: Machine) -> list[Point]:
    """Points that often win, the likeliest first."""
    budget = machine.cpu_budget
    cores = max(1, budget // (machine.threads_per_core or 1))
    memory = {"heap": "keep", "huge_pages": True}
    layout = memory | {"memory_format": "channels_last"}
    fastest = layout | {"conv": "winograd", "linear": "onednn", "fuse": True}
    # Pools that take turns spin against each other, and those under a user's pool multiply.
    one_pool = {"blas": 1, "openmp": 1, "intra_op": cores}
    half = dict.fromkeys(POOL_KNOBS, max(1, cores // 2))
    wanted: list[Mapping[str, Any]]
    if "memory_format" in space or "conv" in space:
        wanted = [fastest, layout, one_pool, half]
    else:
        serial = dict.fromkeys(POOL_KNOBS, 1)
        wanted = [
            one_pool,
            one_pool | memory,
            half | memory,
            serial | memory,
            memory,
            {"wait": "sleep"},
        ]
    if "linear" in space and "conv" in space:  # where MKL is at its best, oneDNN may lose
        wanted.insert(1, fastest | {"linear": None})
    elif "linear" in space:
        wanted.insert(0, fastest)
    if "workers" in space:
        wanted.append(fastest | {"workers": cores})
    if "micro_batch" in space:
        wanted.append(fastest | {"micro_batch": max(4, cores)})
    if cores > 8:
        wanted.append(fastest | dict.fromkeys(POOL_KNOBS, cores // 8))
    if "inter_op" in space:
        wanted.append({"intra_op": 1, "inter_op": cores, "execution": "parallel"})
    if "instances" in space:
        counts = (cores, cores // 4, machine.numa_nodes)
        wanted[1:1] = [each | {"instances": n} for n in counts if n > 1 for each in (fastest, {})]
    ours = [{name: v for name, v in each.items() if name not in space.own} for each in wanted]
    # Of the user's knobs nothing is known, so each is tried at its far end.
    own = (each for each in space.dimensions if each.name in space.own)
    ours += [{each.name: each.values[0 if each.values[-1] == each.stock else -1]} for each in own]
    points = [space.point(each) for each in ours]
    return [each for at, each in enumerate(points) if each and each not in points[:at]]
