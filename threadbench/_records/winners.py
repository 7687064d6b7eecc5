"""A cache of the settings that won earlier searches on this machine.

It only decides what a search tries first, so it is safe to lose.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Mapping
from pathlib import Path

import msgspec

from threadbench._errors import InputError
from threadbench._machine.identity import Machine
from threadbench._records import cache, files
from threadbench._settings.catalogue import KNOBS
from threadbench._settings.settings import from_mapping, values
from threadbench._settings.values import Value

_MOST_BYTES = 1 << 20


def _path(machine: Machine, target: str, phase: str) -> Path:
    key = hashlib.sha256(repr((machine.likeness(), target, phase)).encode()).hexdigest()[:16]
    return cache.folder("winners") / f"{key}.json"


def of(machine: Machine, target: str, phase: str) -> list[dict[str, Value]]:
    """Return the last winning settings for a target and phase, as a list of one or none."""
    try:
        text = files.read_text(_path(machine, target, phase), "a winner", _MOST_BYTES)
        found = msgspec.json.decode(text, type=dict[str, bool | int | float | str | list[int]])
        return [values(from_mapping({name: found[name] for name in found.keys() & KNOBS.keys()}))]
    except (OSError, InputError, msgspec.DecodeError):  # it is missing or damaged
        return []


def keep(machine: Machine, target: str, phase: str, settings: Mapping[str, Value]) -> None:
    knobs = {name: value for name, value in settings.items() if name in KNOBS}
    with contextlib.suppress(OSError, InputError):  # the disk may be full
        files.write(_path(machine, target, phase), msgspec.json.encode(files.storable(knobs)))
