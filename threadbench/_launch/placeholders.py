"""The ``{name}`` placeholders of a command, as opposed to the braces of a shell or of Python."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from .._settings.values import Value

# What is not a placeholder comes first, so that a placeholder is not found inside it.
_BRACES = re.compile(
    r"""(?<![\w-])(?:[fF][rR]?|[rR][fF])\\?(?P<quote>\"{3}|'{3}|"|').*?(?P=quote)"""  # an f-string
    r"|\$\{\w+\}"  # a shell's variable
    r"|\{\{\w+\}\}"  # a template's
    r"|\{(?P<name>[A-Za-z_]\w*)\}",
    re.DOTALL,
)


def names(argv: Sequence[str]) -> list[str]:
    found = (match["name"] for word in argv for match in _BRACES.finditer(word))
    return list(dict.fromkeys(filter(None, found)))


def filled(argv: Sequence[str], values: Mapping[str, Value]) -> list[str]:
    """Return the arguments with each placeholder in ``values`` replaced, and other braces kept."""
    return [_BRACES.sub(lambda m: str(values.get(m["name"], m[0])), word) for word in argv]
