"""Whether a profile was tuned for a command, and which placeholders it may fill."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from threadbench._launch import placeholders
from threadbench._launch.program import PYTHON_NAME
from threadbench._records.profile import Profile
from threadbench._secrets import masked

# Programs that only start another.
_LAUNCHERS = {
    *("env", "nice", "nohup", "time", "timeout", "stdbuf", "exec", "taskset", "numactl", "chrt"),
    *("srun", "mpirun", "mpiexec", "torchrun", "accelerate", "deepspeed"),
    *("uv", "poetry", "pdm", "pipenv", "pixi", "hatch", "conda", "mamba", "micromamba"),
}
_LAUNCHING_MODULES = ("torch.distributed.", "accelerate.")
_SHELL = re.compile(r"(ba|da|z|k)?sh")
_SHELL_WORDS = ("cd", "export", "source", ".", "set")
_PLAIN_TEXT = re.compile(r"[\w.,:/+=@%-]*")


class _Program(NamedTuple):
    """The program that a command runs, regardless of its launcher and its arguments."""

    kind: str  # "script", "module", "code" or "executable"
    name: str

    def is_same(self, tuned: _Program) -> bool:
        if self.kind == tuned.kind == "script":
            if not os.path.exists(tuned.name):  # the project has moved
                return os.path.basename(self.name) == os.path.basename(tuned.name)
            return os.path.realpath(self.name) == os.path.realpath(tuned.name)
        return self == tuned


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def _program(argv: Sequence[str]) -> _Program | None:
    """Return a command's first script, module or piece of code, or else its first executable."""
    interpreter = ""
    fallback = None
    for before, word in zip(("", *argv), argv, strict=False):
        name = os.path.basename(word)
        if _SHELL.fullmatch(interpreter) and re.fullmatch(r"-\w*c", before):
            return _program(_split(word)) or _Program("code", word)
        if PYTHON_NAME.fullmatch(interpreter) and before == "-c":
            return _Program("code", word)
        if interpreter and before == "-m":
            if not word.startswith(_LAUNCHING_MODULES):
                return _Program("module", word)
        elif word.endswith((".py", ".sh")) and "=" not in word:
            return _Program("script", word)
        elif PYTHON_NAME.fullmatch(name) or _SHELL.fullmatch(name) or name == "torchrun":
            interpreter, fallback = name, None
        elif name in _LAUNCHERS or fallback:
            continue
        elif not before and name not in _SHELL_WORDS and "=" not in word:
            return _Program("executable", name)
        elif shutil.which(word) or (interpreter and os.path.isfile(word)):
            fallback = _Program("executable", name)
    return fallback


def _tuned_command(profile: Profile) -> list[str] | None:
    """Return the command that a profile was tuned for.

    The result is None if the profile names no program: it was written by hand, or tuned for a
    function.
    """
    words = _split(profile.evidence.target or "")
    if len(words) == 1 and (":" in words[0] or not ("/" in words[0] or shutil.which(words[0]))):
        return None
    return words or None


def is_for(profile: Profile, argv: Sequence[str]) -> bool:
    """Whether a profile was tuned for this command's program, or for no particular program."""
    tuned = _tuned_command(profile)
    given = masked(argv)
    if tuned is None or tuned == given:
        return True
    ours, theirs = _program(given), _program(tuned)
    return bool(ours and theirs and ours.is_same(theirs))


def has_same_arguments(profile: Profile, argv: Sequence[str]) -> bool:
    """Whether a command runs the program that a profile was tuned for, with the same arguments."""
    tuned = _tuned_command(profile)
    return tuned is not None and tuned[1:] == masked(argv)[1:] and is_for(profile, argv)


def filled(profile: Profile, argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the command with the profile's parameters filled in, and notes on any left out."""
    tuned = _tuned_command(profile)
    own = placeholders.names(tuned) if tuned else list(profile.params)
    values = {name: value for name, value in profile.params.items() if name in own}
    plain = {name: value for name, value in values.items() if _PLAIN_TEXT.fullmatch(str(value))}
    words = []
    for before, word in zip(("", *argv), argv, strict=False):
        # Inside code, such as that of `sh -c`, other text could become code itself.
        may_be_code = re.fullmatch(r"-\w*[ce]", before) or re.search(r"\s", word)
        is_safe = not may_be_code or word in (tuned or ())
        words += placeholders.filled([word], values if is_safe else plain)
    given, left = placeholders.names(argv), placeholders.names(words)
    notes = [
        f"{name}={value} was not applied: put {{{name}}} in the command, or read tb.use().params"
        for name, value in values.items()
        if name not in given
    ]
    notes += [
        f"{{{name}}} was not filled: write its value in the command"
        for name in left
        if name in own or name in profile.params
    ]
    return words, notes
