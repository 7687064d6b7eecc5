"""A service as a target: a command that runs until it is stopped, and a load that measures it."""

from __future__ import annotations

import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from threadbench._errors import InputError, shown
from threadbench._launch import placeholders
from threadbench._secrets import masked
from threadbench._settings.values import Scalar
from threadbench._workloads.command import Command
from threadbench._workloads.readout import Readout
from threadbench._workloads.target import Target

MAX_LOAD = 100_000
_COUNTS_PROCESSES = re.compile(r"(\w+_)?(workers?|procs?|processes)(_\w+)?", re.IGNORECASE)
_SHELL_WORDS = {"cd", "export", "set", "source", ".", "for", "while", "if", "exec", "ulimit"}


def _address(given: int | str) -> str:
    """Convert ``--ready`` to a URL. A port, or a host with a port, gets the scheme ``tcp``."""
    text = str(given).strip()
    url = text if "://" in text else f"tcp://{'' if ':' in text else 'localhost:'}{text}"
    try:
        parts = urlsplit(url)
        has_port = parts.port or (parts.port is None and parts.scheme != "tcp")
        if parts.scheme in ("tcp", "http", "https") and parts.hostname and has_port:
            return f"http{url[3:]}" if parts.scheme == "tcp" and parts.path else url
    except ValueError:
        pass
    raise InputError(
        f"--ready {shown(text)} must be a port, such as 8000, or a URL, such as"
        " http://localhost:8000/health"
    )


def _shell_line(load: str | Sequence[str]) -> str:
    line = load if isinstance(load, str) else shlex.join(map(str, load))
    if not 0 < len(line.strip()) <= MAX_LOAD or "\0" in line:
        raise InputError(f"--load needs a shell command of 1 to {MAX_LOAD:,} characters")
    try:
        program = shlex.split(line)[0]
    except ValueError as error:
        raise InputError(f"--load is not a shell command: {str(error).lower()}") from None
    is_plain = re.fullmatch(r"[\w./+-]+", program) and program not in _SHELL_WORDS
    if is_plain and shutil.which(program) is None:
        hint = f": did you mean python {program}?" if program.endswith(".py") else ""
        raise InputError(f"the program {shown(program)} of --load was not found{hint}")
    return line


def load_flags(port: int) -> list[str]:
    """Return flags that would measure an HTTP server on ``port`` with hey, or else with wrk."""
    program = (
        "wrk -d 5s --latency" if shutil.which("wrk") and not shutil.which("hey") else "hey -z 5s"
    )
    return [
        *("--ready", str(port), "--load", f"{program} http://localhost:{port}/"),
        *("--metric", r"Requests/sec:\s+(\S+)", "--higher-is-better"),
    ]


@dataclass(frozen=True)
class Service(Command):
    """A server and its load. One call is one run of the load against the running server."""

    load: str = ""  # a line for the shell
    ready: str | None = None  # a URL; with none, the server is ready once it listens

    @property
    def placeholders(self) -> list[str]:
        return placeholders.names([*self.argv, self.load])

    @property
    def process_counts(self) -> list[str]:
        """The placeholders, such as ``{workers}``, whose names say that they count processes."""
        return list(filter(_COUNTS_PROCESSES.fullmatch, placeholders.names(self.argv)))

    def load_argv(self, params: Mapping[str, Scalar]) -> list[str]:
        quoted = {name: shlex.quote(str(value)) for name, value in params.items()}
        return ["sh", "-c", *placeholders.filled([self.load], quoted)]


@dataclass(frozen=True, kw_only=True)
class CommandOptions:
    """The options for sending load to a command and for reading numbers from its output.

    The docstrings of ``tune`` and ``sweep`` describe each option.
    """

    metric: str | None = None
    higher_is_better: bool = False
    require: str | Sequence[str] | None = None
    load: str | Sequence[str] | None = None
    ready: int | str | None = None

    def applied_to(self, target: Target) -> Target:
        """Return ``target`` with these options applied. With a load, it becomes a ``Service``."""
        readout = Readout.parse(self.metric, self.higher_is_better, self.require)
        if self.ready is not None and self.load is None:
            raise InputError("--ready needs --load, the command that sends the requests")
        if not isinstance(target, Command):
            if self.load is not None:
                raise InputError("--load measures a server: give its command after --")
            if readout != Readout():
                flag = "--require" if self.metric is None else "--metric"
                raise InputError(f"{flag} reads what a command prints: give one after --")
            return target
        if self.load is None:
            return replace(target, readout=readout)
        ready = None if self.ready is None else _address(self.ready)
        return Service(target.name, target.argv, readout, _shell_line(self.load), ready)

    def described(self) -> dict[str, object]:
        """Return the options as a result's request records them, with secrets masked."""
        require = [self.require] if isinstance(self.require, str) else list(self.require or ())
        load = self.load and shlex.join(masked(shlex.split(_shell_line(self.load))))
        return {"metric": self.metric, "require": require or None, "load": load}
