"""The parent's side of the protocol with ``starter.py``, the script that becomes a command."""

from __future__ import annotations

import marshal
import os
import socket
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


class NoView(Exception):
    """A private view of the files cannot be made here. The message says why."""


class Starter:
    """The channel to one starter process.

    Run ``argv`` with ``pass_fds``, then call ``prepare`` and ``go``.
    """

    def __init__(self) -> None:
        self._ours, self._theirs = socket.socketpair()
        self.pass_fds = (self._theirs.fileno(),)
        script = str(Path(__file__).with_name("starter.py"))
        self.argv = [sys.executable, "-I", "-S", script, str(self._theirs.fileno())]

    def close(self) -> None:
        self._theirs.close()
        self._ours.close()

    def _answer(self) -> Any:
        data = self._ours.recv(1 << 16)
        return marshal.loads(data) if data else None

    def prepare(
        self,
        argv: Sequence[str],
        environ: Mapping[str, str],
        cwd: str | Path | None,
        view: dict[str, Any] | None,
    ) -> float:
        """Wait until the command can start. Returns the CPU seconds that the starter has used."""
        self._theirs.close()
        folder = os.path.abspath(cwd or os.curdir)
        request = {"argv": list(argv), "environ": dict(environ), "cwd": folder, "view": view}
        try:
            self._ours.sendall(marshal.dumps(request))
            answer = self._answer()
        except ConnectionError:
            answer = None
        if not isinstance(answer, float):
            raise NoView(answer or "the process that prepares a run was killed")
        return answer

    def go(self) -> None:
        """Start the command. Raises OSError if it cannot be run."""
        self._ours.sendall(b"g")
        if number := self._answer():
            raise OSError(number, os.strerror(number))
