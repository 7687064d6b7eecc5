"""Parsing the lists of values, durations and sizes that users write."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from .._errors import InputError, shown

MAX_VALUES = 1024
_WHOLE = r"\s*(-?[0-9]{1,18})\s*"
_NUMBER = r"([0-9]+\.?[0-9]*|\.[0-9]+)\s*"
_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def _too_many(name: str, what: str) -> InputError:
    return InputError(f"{name} {what} has too many values: the limit is {MAX_VALUES}")


def _range(name: str, text: str) -> list[int]:
    match = re.fullmatch(rf"{_WHOLE}\.\.{_WHOLE}(?::{_WHOLE})?", text)
    if not match:
        raise InputError(f"{name} {shown(text)} is not a range: write 1..256, 1..8:1 or 1,3,12")
    first = int(match[1])
    last = int(match[2])
    if first > last:
        raise InputError(f"{name} {text} runs backwards: did you mean {last}..{first}?")
    if match[3] is not None:
        if int(match[3]) < 1:
            raise InputError(f"{name} {text} has a step of {match[3]}: the smallest is 1")
        steps = range(first, last, int(match[3]))
        if len(steps) >= MAX_VALUES:
            raise _too_many(name, text)
        return [*steps, last]
    if first < 0:
        raise InputError(f"{name} {text} cannot double from {first}: add a step, as in {text}:1")
    doubled = []
    while first < last:
        doubled.append(first)
        first = max(1, first * 2)
    return [*doubled, last]


def expand(name: str, given: Any) -> list[Any]:
    """The values that ``given`` stands for: one value, several, or text such as ``1..8,12``.

    Items of a text that are not ranges stay text, since only the caller knows their type.
    """
    if not isinstance(given, str):
        values = list(islice(given, MAX_VALUES + 1)) if isinstance(given, Iterable) else [given]
    else:
        values = []
        for part in given.split(",", MAX_VALUES):
            part = part.strip()
            if not part:
                raise InputError(f"{name} {shown(given)} has an empty value")
            is_range = ".." in part and re.match(r"-?[0-9]|\.\.[0-9]", part) and "/" not in part
            values += _range(name, part) if is_range else [part]
            if len(values) > MAX_VALUES:
                break
    if len(values) > MAX_VALUES:
        raise _too_many(name, shown(given))
    if not values:
        raise InputError(f"{name} has no values")
    return values


def duration(name: str, given: float | str | None) -> float | None:
    """Parse a duration such as ``90``, ``90s``, ``5m``, ``2h`` or ``1h30m`` into seconds."""
    if given is None:
        return None
    seconds = math.nan
    if isinstance(given, int | float) and not isinstance(given, bool):
        seconds = float(given)
    elif isinstance(given, str) and len(given) < 40:
        text = given.strip().lower()
        if re.fullmatch(rf"{_NUMBER}|({_NUMBER}(s|min|m|h)\s*)+", text):
            parts = re.findall(rf"{_NUMBER}(s|min|m|h|)", text)
            seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not 0 < seconds < math.inf:
        raise InputError(f"{name} {shown(given)} is not a length of time: write 90s, 5m or 2h")
    return seconds


def size(name: str, given: int | str | None) -> int | None:
    """Parse a size into bytes: ``500M`` and ``4GB`` use powers of 1000, and ``4GiB`` of 1024."""
    if given is None:
        return None
    match = re.fullmatch(rf"{_NUMBER}(?:([KMGT])(I?))?B?", str(given).strip().upper()[:40])
    if not match or not float(match[1]):
        raise InputError(f"{name} {shown(given)} is not a size: write 500MB, 4GB or 4GiB")
    unit: int = (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " ")
    return round(float(match[1]) * unit)


def assignments(texts: Iterable[str], flag: str = "--set") -> dict[str, str]:
    """Parse the ``KEY=VALUE`` arguments of ``--set`` into a dict."""
    values: dict[str, str] = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        key = key.replace("-", "_")
        if not (key and equals):
            raise InputError(f"{flag} {shown(text)} is not KEY=VALUE, such as image=64")
        if key in values:
            raise InputError(f"{key} is set twice: list its values once, as in {key}=1,2")
        values[key] = value
    return values
