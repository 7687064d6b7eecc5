"""The kernel's small text files, and its notations for sets of CPUs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

ROOT = Path("/")
MAX_CPUS = 65536


def read(path: Path) -> str:
    """A file's text, or "" where this kernel or platform does not have it."""
    try:
        return path.read_text(errors="replace").strip("\0 \n") if path.is_file() else ""
    except OSError:
        return ""


def number(path: Path) -> int | None:
    """A file's integer, or None for a missing file or a word such as "max"."""
    text = read(path)
    return int(text) if re.fullmatch(r"-?[0-9]{1,20}", text) else None


def fields(text: str) -> dict[str, str]:
    """The ``key: value`` lines of a text. Where a key repeats, its first value."""
    values: dict[str, str] = {}
    for line in text.splitlines():
        key, colon, value = line.partition(":")
        if colon:
            values.setdefault(key.strip(), value.strip())
    return values


def parse_cpus(text: str) -> tuple[int, ...]:
    """``0-2,8`` as (0, 1, 2, 8). Raises ValueError for anything else."""
    cpus: set[int] = set()
    for part in filter(None, "".join(text.split()).split(",")):
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_CPUS:
            raise ValueError(f"{part[:40]!r} is not a CPU id or range below {MAX_CPUS}")
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(cpus))


def format_cpus(cpus: Iterable[int]) -> str:
    """(0, 1, 2, 8) as ``0-2,8``."""
    parts = []
    for _, run in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0]):
        ids = [cpu for _, cpu in run]
        parts.append(f"{ids[0]}-{ids[-1]}" if len(ids) > 1 else str(ids[0]))
    return ",".join(parts)


def cpu_set(folder: Path, as_list: str, as_mask: str) -> tuple[int, ...]:
    """A set of CPUs from its list file or, on old kernels, its hexadecimal mask."""
    if text := read(folder / as_list):
        return parse_cpus(text)
    mask = int(read(folder / as_mask).replace(",", "") or "0", 16)
    return tuple(cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1)
