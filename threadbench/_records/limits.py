"""A limit on a number that a command prints, as ``--require`` gives it."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from threadbench._errors import InputError, shown

MAX_LIMITS = 16
UNIT_SECONDS = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "μs": 1e-6,
    "ms": 1e-3,
    "m": 60.0,
    "min": 60.0,
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
}
UNIT = "|".join(sorted(UNIT_SECONDS, key=len, reverse=True))
_COMPARISON = re.compile(
    rf"([<>]=?)\s*([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*({UNIT})?\s*\Z"
)


def in_unit(number: float, unit: str, wanted: str) -> float:
    """Convert a time to the unit ``wanted``. If either unit is empty, the number is unchanged."""
    return number * UNIT_SECONDS[unit] / UNIT_SECONDS[wanted] if unit and wanted else number


@dataclass(frozen=True)
class PrintedLimit:
    """A ``--require`` limit on the last number that a regular expression matches in the output."""

    pattern: str
    comparison: str  # "<", "<=", ">" or ">="
    bound: float
    unit: str = ""  # of time; with none, the bound is in the unit that the command prints

    @classmethod
    def parse(cls, text: str) -> PrintedLimit:
        found = _COMPARISON.search(text)
        if not (found and text[: found.start()].strip() and math.isfinite(float(found[2]))):
            raise InputError(
                f"--require {shown(text)} must be a regular expression, then < or >, and then a"
                r" number, as in 'p99 (\S+) < 300'"
            )
        return cls(text[: found.start()].strip(), found[1], float(found[2]), found[3] or "")

    @property
    def condition(self) -> str:
        return f"{self.comparison} {self.bound:g} {self.unit}".strip()

    def allows(self, number: float, unit: str) -> bool:
        figure = in_unit(number, unit, self.unit)
        if figure == self.bound:
            return self.comparison.endswith("=")
        return (figure < self.bound) == self.comparison.startswith("<")


def label_of(pattern: str) -> str:
    """Return a short name for what a regular expression reads, made of its plain words."""
    words = re.sub(r"\([^)]*\)|\[[^\]]*\]|\{[^}]*\}|\\[a-zA-Z]|[*+?^$|:=()]", " ", pattern)
    return " ".join(words.replace("\\", "").split()).removesuffix(" in") or pattern
