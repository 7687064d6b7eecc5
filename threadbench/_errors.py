"""The error for bad input, which the command prints as one line before it exits with 2."""

from __future__ import annotations

from collections.abc import Iterable


class InputError(ValueError):
    """The user's request cannot be carried out. The message names the value and what to do."""


class NeedsLoad(InputError):
    """The error for a server that was given without a load.

    ``port`` is where the server listens.
    """

    def __init__(self, message: str, port: int) -> None:
        super().__init__(message)
        self.port = port


class Unsupported(Exception):
    """A workload cannot run in the way that a row asks. That row is skipped."""


def require(what: str, extra: str, *modules: str) -> None:
    """Raise InputError, with the line that installs them, if any optional modules are missing."""
    from importlib.util import find_spec

    if lacking := [name for name in modules if find_spec(name) is None]:
        raise InputError(f"{what} needs the {extra} extra: pip install {' '.join(lacking)}")


def shown(value: object) -> str:
    """Format a user's value for a message: quoted, on one line, short and without secrets."""
    from ._secrets import hidden

    text = hidden(repr(value))
    return text if len(text) <= 80 else f"{text[:76]}...{text[-1]}"


def unknown(what: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among ``choices``, with the nearest one if any is near."""
    import difflib

    choices = list(choices)
    word = str(name)[:80].lower()
    near = difflib.get_close_matches(word, choices, n=5)
    near.sort(key=lambda choice: sorted(choice) != sorted(word))  # swapped letters come first
    if near:
        hint = f"did you mean {near[0]}?"
    else:
        hint = f"choose from {', '.join(choices)}" if choices else "there are none"
    return InputError(f"unknown {what} {shown(name)}: {hint}")
