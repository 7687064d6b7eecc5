"""Which memory is a checkpoint file, as safetensors and ``torch.load`` map one."""

from __future__ import annotations

import re
import time
from functools import lru_cache

from .._machine import procfs

_PRIVATE_FILE = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) rw-p \S+ \S+ \S+ +(/.*)$", re.MULTILINE)
_LOOKS_A_SECOND = 4  # a model's weights come one after another, and each look takes milliseconds


@lru_cache(maxsize=1)
def _mappings(moment: int) -> list[tuple[int, int, str]]:
    found = _PRIVATE_FILE.findall(procfs.read("/proc/self/maps"))
    return [(int(start, 16), int(end, 16), path) for start, end, path in found]


def _is_checkpoint(path: str) -> bool:
    """safetensors starts with a length and then JSON, and torch's own format is a zip file."""
    try:
        with open(path, "rb") as file:
            start = file.read(10)
    except OSError:
        return False
    return start[8:] == b'{"' or start.startswith(b"PK")


def holds(address: int) -> bool:
    """Whether an address is in a private mapping of a checkpoint, which no write reaches."""
    mappings = _mappings(int(time.monotonic() * _LOOKS_A_SECOND))
    return any(start <= address < end and _is_checkpoint(path) for start, end, path in mappings)
