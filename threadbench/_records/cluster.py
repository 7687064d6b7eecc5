"""What a run asks of Slurm, from ``--slurm KEY=VALUE`` or a suite's ``slurm`` table."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from threadbench._errors import InputError, shown, unknown
from threadbench._settings.ranges import duration, size
from threadbench._settings.values import count, switch

MAX_JOBS = 1000


def _word(key: str, text: str) -> str:
    if not (text.isprintable() and 0 < len(text) <= 500):
        raise InputError(f"{key} {shown(text)} is not allowed: it must be one short line")
    return text


def _minutes(key: str, text: str) -> int:
    """Parse a time limit into minutes.

    It may be a duration such as ``2h``, or in Slurm's forms: minutes, or
    ``[DAYS-]HOURS:MINUTES:SECONDS``.
    """
    if clock := re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,4}):([0-9]{2}):([0-9]{2})", text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        text = f"{24 * days + hours}h{minutes}m{seconds}s"
    return math.ceil((duration(key, f"{text}m" if text.isdecimal() else text) or 0) / 60)


def _megabytes(key: str, text: str) -> int:
    """Parse a memory size into MiB. As in Slurm, ``64G`` is binary and a bare number is MiB."""
    text = f"{text}M" if text.isdecimal() else text
    return math.ceil((size(key, re.sub(r"(?i)([KMGT])$", r"\1iB", text)) or 0) / 2**20)


_READERS: dict[str, Callable[[str, str], Any]] = {
    "partition": _word,
    "account": _word,
    "qos": _word,
    "constraint": _word,
    "time": _minutes,
    "cpus": count,
    "memory": _megabytes,
    "gpus": _word,
    "exclusive": switch,
    "jobs": lambda key, text: count(key, text, MAX_JOBS),
    "wait": switch,
}
KEYS = tuple(_READERS)


@dataclass(frozen=True)
class Cluster:
    """The resources that each Slurm job asks for."""

    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    time: int | None = None  # minutes, for each job
    cpus: int | None = None
    memory: int | None = None  # MiB
    gpus: str | None = None  # for each node, such as 2 or a100:2
    exclusive: bool = True
    jobs: int | None = None
    wait: bool = True

    @classmethod
    def parse(cls, given: Mapping[str, str]) -> Cluster:
        for key in given:
            if key not in _READERS:
                raise unknown("Slurm key", key, KEYS)
        return cls(**{key: _READERS[key](key, text) for key, text in given.items()})
