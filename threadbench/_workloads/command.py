"""A command as a target: its placeholders, and the name under which results show it."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from threadbench._errors import InputError, shown
from threadbench._workloads.checkout import Checkout
from threadbench._workloads.target import Target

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
    words = []
    for before, word in zip(("", *argv), argv, strict=False):
        word = word if len(word) <= _LONGEST_SHOWN else word[:_LONGEST_SHOWN] + "..."
        for pattern in _SECRET_TEXTS:
            word = re.sub(pattern, rf"\g<1>{MASK}", word, flags=re.IGNORECASE)
        follows_flag = re.fullmatch(_SECRET_FLAG, before[:200]) and not word.startswith("--")
        words.append(MASK if follows_flag else word)
    return words


@dataclass(frozen=True)
class Command(Target):
    """A program with its arguments. One call is one whole run of it."""

    argv: tuple[str, ...]

    @classmethod
    def of(cls, argv: Sequence[str]) -> Command:
        if shutil.which(argv[0]) is None:
            hint = ""
            if argv[0].endswith(".py"):
                hint = f": did you mean python {argv[0]}?"
            elif " " in argv[0] or "=" in argv[0]:
                hint = (
                    ": give the program and each argument as a word of its own, or use sh -c or env"
                )
            raise InputError(f"command {shown(masked(argv)[0])} was not found{hint}")
        return cls(shlex.join(masked(argv)), tuple(argv))

    @property
    def placeholders(self) -> list[str]:
        return list(dict.fromkeys(re.findall(r"\{([A-Za-z_]\w*)\}", " ".join(self.argv))))

    @property
    def words(self) -> Sequence[str]:
        return self.argv

    @property
    def _stem(self) -> str:
        scripts = [word for word in self.argv if word.endswith((".py", ".sh"))]
        return Path((scripts or self.argv)[0]).stem

    def in_checkout(self, checkout: Checkout) -> Target:
        return replace(self, argv=tuple(map(checkout.moved_argument, self.argv)), checkout=checkout)
