"""The kernel's small text files, and its notations for sets of CPUs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

ROOT = Path("/")
MAX_CPUS = 65536
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::(?:([1-9][0-9]{0,5})/)?([1-9][0-9]{0,5}))?)?")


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
    """Parse the ``key: value`` lines of a text. A key that repeats keeps its first value."""
    values: dict[str, str] = {}
    for line in text.splitlines():
        key, colon, value = line.partition(":")
        if colon:
            values.setdefault(key.strip(), value.strip())
    return values


def parse_cpus(text: str) -> tuple[int, ...]:
    """Parse a CPU list such as ``0-2,8`` into (0, 1, 2, 8), or raise ValueError.

    ``0-6:2`` means every second CPU, as in util-linux, and ``0-7:2/4`` means two of each four, as
    in Linux.
    """
    cpus: set[int] = set()
    for part in filter(None, "".join(text.split()).split(",")):
        match = _RANGE.fullmatch(part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_CPUS:
            raise ValueError(f"{part[:40]!r} is not a CPU id or range below {MAX_CPUS}")
        ids = range(int(match[1]), int(match[2] or match[1]) + 1)
        used = int(match[3] or 1)
        group = int(match[4] or 1)
        cpus.update(cpu for at, cpu in enumerate(ids) if at % group < used)
    return tuple(sorted(cpus))


def parse_mask(text: str) -> tuple[int, ...]:
    """Parse a hexadecimal mask of CPUs, such as ``0x00ff`` or ``f,0000ffff``."""
    digits = "".join(text.split()).replace(",", "") or "0"
    if len(digits) > MAX_CPUS // 4 or not re.fullmatch("(0x)?[0-9a-fA-F]+", digits):
        raise ValueError(f"{text[:40]!r} is not a mask of CPUs below {MAX_CPUS}")
    mask = int(digits, 16)
    return tuple(cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1)


def format_cpus(cpus: Iterable[int]) -> str:
    """Format CPU ids as a list of ranges: (0, 1, 2, 8) becomes ``0-2,8``."""
    parts = []
    for _, run in groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0]):
        ids = [cpu for _, cpu in run]
        parts.append(f"{ids[0]}-{ids[-1]}" if len(ids) > 1 else str(ids[0]))
    return ",".join(parts)


def cpu_set(folder: Path, as_list: str, as_mask: str) -> tuple[int, ...]:
    """A set of CPUs from its list file or, on old kernels, its hexadecimal mask."""
    if text := read(folder / as_list):
        return parse_cpus(text)
    return parse_mask(read(folder / as_mask))
