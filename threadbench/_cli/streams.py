"""Coping with standard streams that are closed or full."""

from __future__ import annotations

import io
import os
import sys
from typing import Any


class _IgnoreWriteErrors(io.FileIO):
    """A file that ignores write errors, so that a failed message does not end a run."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def set_up() -> None:
    """Make the standard streams safe to write: open, in UTF-8, and with stderr ignoring errors.

    A closed stream is opened on the null device. Otherwise the next file to be opened would take
    its descriptor, and get its output.
    """
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115  (a new program lacks it again)
    # A batch job's locale is often plain ASCII.
    text: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace"}
    sys.stdout.reconfigure(**text)  # type: ignore[union-attr]
    remarks = io.BufferedWriter(_IgnoreWriteErrors(sys.stderr.fileno(), "w", closefd=False))
    sys.__stderr__ = sys.__stderr__ or sys.stderr  # type: ignore[misc, assignment]
    sys.stderr = io.TextIOWrapper(remarks, line_buffering=True, **text)


def abandon_output() -> None:
    """Point standard output at the null device, so that Python's flush at exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
