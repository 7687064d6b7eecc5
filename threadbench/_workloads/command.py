"""A command as a target: its placeholders, and the name under which results show it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from threadbench._errors import InputError, shown

_SECRET = (
    r"[\w.-]*(?:passw(?:or)?d|secret|credentials?|token(?!s|iz)|(?:api|access|private)[_-]?key"
    r"|auth(?:orization)?\b)[\w.-]*"
)
_SECRET_FLAG = rf"(?i)--?(?:{_SECRET}|key|pass)"
_SECRET_TEXTS = (
    rf"((?<![\w.-]){_SECRET}\s*(?:=|:\s*(?:bearer |basic )?))[^\s&]+",
    rf"((?<!\S)--{_SECRET}\s+)\S+",
    r"(://[^/\s:@]*:)[^/\s@]+(?=@)",
    r"\b()(?:hf_|gh[pousr]_|github_pat_|sk-|xox[bp]-|AKIA)[\w-]{16,}",
)
_LONGEST_SHOWN = 2000
MASK = "***"


def masked(argv: Sequence[str]) -> list[str]:
    """The arguments with whatever looks like a secret hidden, and very long ones cut."""
    found = []
    for before, word in zip(("", *argv), argv, strict=False):
        word = word if len(word) <= _LONGEST_SHOWN else word[:_LONGEST_SHOWN] + "..."
        for pattern in _SECRET_TEXTS:
            word = re.sub(pattern, rf"\g<1>{MASK}", word, flags=re.IGNORECASE)
        follows_flag = re.fullmatch(_SECRET_FLAG, before[:200]) and not word.startswith("--")
        found.append(MASK if follows_flag else word)
    return found


def resolve_command(argv: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """The command's name in results, and its arguments."""
    import shutil

    if shutil.which(argv[0]) is None:
        hint = ""
        if argv[0].endswith(".py"):
            hint = f": did you mean python {argv[0]}?"
        elif " " in argv[0] or "=" in argv[0]:
            hint = ": give the program and each argument as a word of its own, or use sh -c or env"
        raise InputError(f"command {shown(masked(argv)[0])} was not found{hint}")
    return shlex.join(masked(argv)), tuple(argv)


def placeholders(argv: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\{([A-Za-z_]\w*)\}", " ".join(argv))))


def filled(argv: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """The arguments with each ``{name}`` in ``values`` replaced. Other braces stay as they are."""
    return [re.sub(r"\{(\w+)\}", lambda m: str(values.get(m[1], m[0])), word) for word in argv]
