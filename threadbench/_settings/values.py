"""Parsing the counts and switches that users write, and formatting knobs' values for display."""

from __future__ import annotations

import operator
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import InputError, shown, unknown
from .._machine import sysfs

Scalar = bool | int | float | str | None
Params = dict[str, Any]  # a target's parameters, each with the type that its signature gives
# The checked value of a knob or a parameter. A sequence is the CPU ids of ``affinity``, and None
# leaves a knob as stock has it.
Value = Scalar | Sequence[int]

MAX_THREADS = 4096
STOCK = "stock"  # how users write "leave this knob alone" in a list of values
_SWITCH = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


def count(name: str, value: Any, most: int = MAX_THREADS, least: int = 1) -> int:
    """Return ``value`` as a whole number from ``least`` to ``most``, or raise InputError."""
    if isinstance(value, str) and re.fullmatch(r"\s*[+-]?[0-9]{1,30}\s*", value):
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{name} {shown(value)} is not allowed: it must be a whole number")
    number = operator.index(value)
    if not least <= number <= most:
        bound = f"smallest is {least}" if number < least else f"largest is {most}"
        raise InputError(f"{name} {number} is not allowed: the {bound}")
    return number


def switch(name: str, value: object) -> bool:
    if str(value).lower() not in _SWITCH:
        raise unknown(f"{name} value", value, ("on", "off"))
    return _SWITCH[str(value).lower()]


def spell(value: object) -> str:
    """A knob's value as it is written on the command line."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple | list):
        return sysfs.format_cpus(value).replace(",", "+")  # a comma would separate values
    return STOCK if value is None else str(value)


def spell_all(values: Mapping[str, object]) -> str:
    return " ".join(f"{name}={spell(value)}" for name, value in values.items())


def export_line(variables: Mapping[str, str]) -> str:
    return "export " + " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
