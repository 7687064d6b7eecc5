"""Standard streams that are closed or full."""

from __future__ import annotations

import io
import os
import sys
from typing import Any


class _IgnoreWriteErrors(io.FileIO):
    """Losing a remark is no reason to lose a run."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def set_up() -> None:
    """A closed one's number is kept taken, or the next file to be opened would get its output."""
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
    """Or Python would try again as it ends."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
