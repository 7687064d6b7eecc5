"""Fitting the doctor's advice to the command that it watched, and to that command's launcher."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from threadbench._doctor.finding import COMMAND, Finding
from threadbench._secrets import masked
from threadbench._workloads.service import load_flags

# How each launcher gives a variable to its workers. With None they inherit it.
_VARIABLE_FLAGS = {
    "mpirun": "-x",
    "gunicorn": "--env",
    **dict.fromkeys(("torchrun", "torch.distributed.run", "accelerate", "deepspeed"), None),
    **dict.fromkeys(("srun", "mpiexec", "uvicorn", "hypercorn"), None),
}
_WORKER_FLAGS = ("--workers", "-w")


class Advice:
    """Rewrites the fixes in the doctor's findings to use the command that was watched.

    ``port`` is the port on which that command listened, if it is a server.
    """

    def __init__(self, argv: Sequence[str], port: int | None) -> None:
        self._argv = masked(argv)
        self._port = port
        names = [os.path.basename(word) for word in self._argv]
        self._launcher = next(
            ((at, name) for at, name in enumerate(names) if name in _VARIABLE_FLAGS), None
        )

    @property
    def tune_command(self) -> str:
        """The ``tune`` command line for the watched program.

        For a server, it adds a load and searches the number of workers.
        """
        if self._port is None:
            return shlex.join(["threadbench", "tune", "--", *self._argv])
        pairs = zip(("", *self._argv), self._argv, strict=False)
        argv = ["{workers}" if a in _WORKER_FLAGS and b.isdecimal() else b for a, b in pairs]
        return shlex.join(["threadbench", "tune", *load_flags(self._port), "--", *argv])

    def _through_launcher(self, fix: str) -> str | None:
        """Return the command with a fix's variables given to each of the launcher's workers."""
        if self._launcher is None or not re.fullmatch(r"export( \w+=\w+)+", fix):
            return None
        (at, name), variables = self._launcher, fix.split()[1:]
        if flag := _VARIABLE_FLAGS[name]:
            flags = [word for each in variables for word in (flag, each)]
            return shlex.join([*self._argv[: at + 1], *flags, *self._argv[at + 1 :]])
        return " ".join([*variables, shlex.join(self._argv)])

    def _named(self, advice: str) -> str:
        tune = f"threadbench tune -- {COMMAND}"
        named = {tune: self.tune_command, COMMAND: shlex.join(self._argv)}
        return re.sub(f"{tune}|{COMMAND}", lambda found: named[found[0]], advice)

    def fitted(self, finding: Finding) -> Finding:
        otherwise = finding.otherwise and self._named(finding.otherwise)
        if finding.cause == "pools-in-processes":  # a launcher has no initializer to give
            otherwise = self._through_launcher(finding.fix) or otherwise
        return replace(finding, fix=self._named(finding.fix), otherwise=otherwise)
