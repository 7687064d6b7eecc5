"""The points that a search tries first, from what often wins and from what the machine is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from threadbench._machine.identity import Machine
from threadbench._search.space import Point, Space
from threadbench._settings.catalogue import INNER_KNOBS, KNOBS, MODEL_KNOBS, OUTER_KNOBS

_FASTEST = {name: knob.likely for name, knob in KNOBS.items() if knob.likely is not None}
_MEMORY = {name: value for name, value in _FASTEST.items() if name not in MODEL_KNOBS}


def is_likely(name: str, value: Any) -> bool:
    return name in _FASTEST and bool(_FASTEST[name] == value)


def _distinct_points(space: Space, wanted: Sequence[Mapping[str, Any]]) -> list[Point]:
    points = [space.point(each) for each in wanted]
    return [each for at, each in enumerate(points) if each and each not in points[:at]]


def _ours(space: Space, wanted: Mapping[str, Any]) -> Point:
    return {name: value for name, value in wanted.items() if name not in space.own}


def _searched(space: Space, knobs: Sequence[str]) -> list[str]:
    return [name for name in knobs if name in space and name not in space.own]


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
    outer = _searched(space, OUTER_KNOBS)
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
    cores = machine.usable_cores
    fastest = _FASTEST
    memory = _MEMORY
    layout = memory | {"memory_format": "channels_last"}
    # Pools that take turns spin against each other, and those under a user's pool multiply.
    one_pool = dict.fromkeys(INNER_KNOBS, 1) | {"numba": None, "intra_op": cores}
    half = dict.fromkeys(INNER_KNOBS, max(1, cores // 2))
    # Pools size themselves by the host, whatever the quota, and some by its hyperthreads.
    too_large = (name for name in _searched(space, INNER_KNOBS) if (space[name].stock or 0) > cores)
    fitted = dict.fromkeys(too_large, cores)
    wanted: list[Mapping[str, Any]]
    if "memory_format" in space or "conv" in space:
        wanted = [fastest, layout, fitted, one_pool, half]
    else:
        serial = dict.fromkeys(INNER_KNOBS, 1)
        wanted = [
            fitted,
            one_pool,
            one_pool | memory,
            half | memory,
            serial | memory,
            memory,
            {"wait": "sleep"},
        ]
    wanted[:0] = _splits(space, cores)
    if "linear" in space and "conv" in space:  # where MKL is at its best, oneDNN may lose
        wanted.insert(0 if "Intel" in machine.model else 1, fastest | {"linear": None})
    elif "linear" in space:
        wanted.insert(0, fastest)
    if "workers" in space:
        wanted.append(fastest | {"workers": cores})
    if "micro_batch" in space:
        wanted.append(fastest | {"micro_batch": max(4, cores)})
    if cores > 8:
        wanted.append(fastest | dict.fromkeys(INNER_KNOBS, cores // 8))
    if cores > 8 and "workers" in space:
        small_teams = {"workers": cores // 8, "intra_op": 4}
        wanted.append(fastest | dict.fromkeys(INNER_KNOBS, cores // 8) | small_teams)
    if machine.numa_nodes > 1 and "affinity" in space:  # one node's threads share their memory
        one_node = dict.fromkeys(INNER_KNOBS, 1) | {"intra_op": cores // machine.numa_nodes}
        wanted.append(fastest | one_node | {"affinity": "compact"})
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


def after_winners(
    space: Space, winners: Sequence[Mapping[str, Any]], first: Sequence[Point]
) -> list[Point]:
    """Settings that have won before, as near as this space has them, and then ``first``."""
    return _distinct_points(space, [*(_ours(space, each) for each in winners), *first])
