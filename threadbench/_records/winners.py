"""What has won on this machine before. It only orders a search, so losing it loses nothing."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from threadbench._errors import InputError
from threadbench._machine.identity import Machine
from threadbench._records import files


def _path(machine: Machine, target: str, phase: str) -> Path:
    key = hashlib.sha256(repr((machine.likeness(), target, phase)).encode()).hexdigest()[:16]
    return platformdirs.user_cache_path("threadbench") / "winners" / f"{key}.json"


def of(machine: Machine, target: str, phase: str) -> list[dict[str, Any]]:
    """The last winner, if there is one."""
    try:
        return [msgspec.json.decode(_path(machine, target, phase).read_bytes(), type=dict)]
    except (OSError, msgspec.DecodeError):
        return []


def keep(machine: Machine, target: str, phase: str, settings: Mapping[str, Any]) -> None:
    path = _path(machine, target, phase)
    with contextlib.suppress(OSError, InputError):  # the home folder may be full, or read-only
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write(path, msgspec.json.encode(files.storable(settings)))
