"""The points that a search tries first, chosen from common winners and the machine's hardware."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from threadbench._machine.identity import Machine
from threadbench._search.point import Point
from threadbench._search.space import Space
from threadbench._settings.catalogue import (
    INNER_KNOBS,
    LEADING_KNOBS,
    MATH_KNOBS,
    MODEL_KNOBS,
    OUTER_KNOBS,
)
from threadbench._settings.knob import EVERY_POOL

Wanted = Mapping[str, Any]


def _points(space: Space, wanted: Iterable[Wanted]) -> list[Point]:
    """Return the distinct points nearest to the ``wanted`` settings, leaving out stock.

    Of the user's own knobs, only process counts are set.
    """
    points = []
    for each in wanted:
        pools = dict.fromkeys(INNER_KNOBS, each[EVERY_POOL]) if EVERY_POOL in each else {}
        known = (*space.knobs, *space.processes)
        ours = {name: value for name, value in {**pools, **each}.items() if name in known}
        points.append(space.point(ours))
    return [each for each in dict.fromkeys(points) if each]


def _thread_cures(space: Space, cores: int) -> list[Wanted]:
    """Return thread counts that fix the usual problems, the likeliest for this program first.

    They are what ``doctor`` advises. The pools that did work under stock show which problem
    applies.
    """
    inner = [name for name in INNER_KNOBS if name in space.knobs]
    outer = [name for name in OUTER_KNOBS if name in space.knobs]
    # Pools size themselves by the host, whatever the quota, and some by its hyperthreads.
    fitted = {name: cores for name in inner if (space[name].stock or 0) > cores}
    # Pools that take turns spin against each other, and those under a user's pool multiply.
    one_pool = {EVERY_POOL: 1} | dict.fromkeys(LEADING_KNOBS, cores)
    are_contending = sum(name in MATH_KNOBS for name in inner) > 1
    cures: list[Wanted] = [one_pool, fitted] if are_contending else [fitted, one_pool]
    if outer:
        splits = (dict.fromkeys(outer, n) | {EVERY_POOL: cores // n} for n in _halvings(cores))
        cures[:0] = [dict.fromkeys(outer, 1), *splits]
    for name in space.processes[:1]:  # each process gets its share of the cores
        counts = [space[name].nearest(count) for count in (*_halvings(cores), 1)]
        cures[:0] = [{name: n, EVERY_POOL: max(1, cores // max(1, n))} for n in counts]
    return [*cures, {EVERY_POOL: max(1, cores // 2)}, {EVERY_POOL: max(1, cores // 8)}]


def _halvings(cores: int) -> list[int]:
    return [max(1, cores >> times) for times in range(3)]


def guesses(space: Space, machine: Machine) -> list[Point]:
    """Return points that often win. The best guess combines every fix that is likely to help."""
    knobs = space.knobs.values()
    likely = {knob.name: knob.likely for knob in knobs if knob.likely is not None}
    first, second, *cures = _thread_cures(space, machine.usable_cores)
    best = {**likely, **first}
    plain = {name: value for name, value in best.items() if name not in MODEL_KNOBS}

    def changes(is_scaling: bool) -> list[Wanted]:
        own = (knob for knob in knobs if (knob.kind == "scaling") == is_scaling)
        return [best | dict(each) for knob in own for each in knob.guesses(machine)]

    named = (
        {knob.name: value}
        for knob in knobs
        if knob.only_when_named
        for value in filter(None, space[knob.name].values)
    )
    wanted = [
        *(base | each for each in named for base in (best, plain)),
        best,
        *changes(is_scaling=True),
        {**likely, **second},
        *changes(is_scaling=False),
        *({**likely, **each} for each in cures),
        plain,
        first or second,
    ]
    # Nothing is known about the user's own knobs, so each is tried at the far end of its range.
    own = (each for each in space.dimensions if each.name in space.own - set(space.processes))
    ends = [{each.name: each.values[0 if each.values[-1] == each.stock else -1]} for each in own]
    return [*filter(None, dict.fromkeys([*_points(space, wanted), *map(space.point, ends)]))]


def frugal_guesses(space: Space) -> list[Point]:
    """Return points that need less memory than stock."""
    knobs = space.knobs.values()
    return _points(space, ({knob.name: value} for knob in knobs for value in knob.frugal))


def after_winners(space: Space, winners: Sequence[Wanted], first: Sequence[Point]) -> list[Point]:
    """Return the points of this space nearest to earlier ``winners``, followed by ``first``."""
    return list(dict.fromkeys([*_points(space, winners), *first]))
