"""A command as a target: its placeholders, and the name under which results show it."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from threadbench._errors import InputError, shown
from threadbench._launch import placeholders
from threadbench._secrets import masked, remember_variables
from threadbench._workloads.checkout import Checkout
from threadbench._workloads.readout import Readout
from threadbench._workloads.target import Target


@dataclass(frozen=True)
class Command(Target):
    """A program with its arguments. One call is one whole run of it."""

    argv: tuple[str, ...]
    readout: Readout = field(default_factory=Readout)

    @classmethod
    def of(cls, argv: Sequence[str]) -> Command:
        remember_variables()
        if any("\0" in word for word in argv):
            raise InputError("the command has a NUL character, which no argument can hold")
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
        return placeholders.names(self.argv)

    @property
    def words(self) -> Sequence[str]:
        return self.argv

    @property
    def _stem(self) -> str:
        scripts = [word for word in self.argv if word.endswith((".py", ".sh"))]
        return Path((scripts or self.argv)[0]).stem

    def in_checkout(self, checkout: Checkout) -> Target:
        return replace(self, argv=tuple(map(checkout.moved_argument, self.argv)), checkout=checkout)
