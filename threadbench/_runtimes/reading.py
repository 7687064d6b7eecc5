"""``Reading`` and ``PoolInfo``, which are read back from a process and stored in results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Reading:
    """A knob's value as one library reports it. The value is None where it cannot say."""

    library: str | None
    knob: str
    value: Any


@dataclass(frozen=True)
class PoolInfo:
    """A loaded thread pool and its size."""

    library: str
    knob: str
    threads: int
    maximum: int | None = None
    process_wide: bool = False
    version: str | None = None
    kernel: str | None = None
    path: str | None = None
