"""A running server: waiting until it is ready, and asking its Python processes for reports."""

from __future__ import annotations

import contextlib
import http.client
import itertools
import json
import os
import socket
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from threadbench._launch import agent
from threadbench._launch.agent_messages import AgentReply, AgentRequest
from threadbench._measure.command.run import CommandRun
from threadbench._measure.group import ending, last_words
from threadbench._measure.messages import MeasureError
from threadbench._measure.watchdog import Limits, Watchdog

_POLL_SECONDS = 0.1
_IDLE_SHARE = 0.15  # of one CPU
_STEADY_SECONDS = 2.0  # threads that spin are never idle, so a steady size also ends a wait
_STEADY_GROWTH = 0.002
_LONGEST_SETTLING = 120.0
_DEAF_SECONDS = 15.0  # of listening idly without an answer at the address that the user gave
_REPLY_SECONDS = 20.0


class _Usage(NamedTuple):
    time: float
    resident: int
    cpu_seconds: float


def answers(address: str) -> bool:
    """Whether a TCP port accepts a connection, or a URL gives a status below 400."""
    parts = urlsplit(address)
    host = parts.hostname or ""
    try:
        if parts.scheme == "tcp":
            socket.create_connection((host, parts.port or 0), timeout=1).close()
            return True
        kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
        with contextlib.closing(kind[parts.scheme](host, parts.port, timeout=2)) as connection:
            connection.request("GET", (parts.path or "/") + f"?{parts.query}" * bool(parts.query))
            return bool(connection.getresponse().status < http.HTTPStatus.BAD_REQUEST)
    except (OSError, http.client.HTTPException):
        return False


class Server:
    """The running processes of a service's command. Closing ``run`` ends all of them."""

    def __init__(self, run: CommandRun) -> None:
        self.run = run
        self.group = run.start()
        self._serials = itertools.count()

    def check_running(self) -> None:
        if self.run.usage:
            words = last_words(self.run.stderr() or self.run.printed())
            raise MeasureError("failed", f"the service {ending(self.group.status())}{words}")

    def _wait(self, limits: Limits, is_done: Callable[[], bool]) -> None:
        watch = Watchdog(self.group, limits)
        while not is_done():
            self.check_running()
            watch.check()
            time.sleep(_POLL_SECONDS)

    def wait_until_ready(self, address: str | None, limits: Limits) -> None:
        """Wait until the server answers at ``address``, or listens on any port if that is None."""
        deaf_since = time.monotonic()
        used = 0.0

        def is_ready() -> bool:
            nonlocal deaf_since, used
            ports = self.group.listening_ports()
            if answers(address) if address else ports:
                return True
            now, cpu_seconds = time.monotonic(), self.group.usage()[1]
            if not ports or cpu_seconds - used > _IDLE_SHARE * _DEAF_SECONDS:
                deaf_since, used = now, cpu_seconds
            if now - deaf_since > _DEAF_SECONDS:
                raise MeasureError(
                    "failed", f"it listens on port {ports[0]}, but {address} does not answer"
                )
            return False

        self._wait(limits, is_ready)
        self.check_running()

    def settle(self, limits: Limits, idle_seconds: float) -> None:
        """Wait until the server has been idle for ``idle_seconds``, or its size is steady.

        A server may answer while its other workers are still loading, and may still be at work on
        the requests of a load that was stopped.
        """
        recent: deque[_Usage] = deque()
        started = time.monotonic()

        def before(seconds: float) -> _Usage | None:
            return next((e for e in reversed(recent) if recent[-1].time - e.time >= seconds), None)

        def is_settled() -> bool:
            recent.append(now := _Usage(time.monotonic(), *self.group.usage(fresh=True)))
            then, long_ago = before(idle_seconds), before(_STEADY_SECONDS)
            return bool(
                (then and now.cpu_seconds - then.cpu_seconds < _IDLE_SHARE * idle_seconds)
                or (long_ago and now.resident < (1 + _STEADY_GROWTH) * long_ago.resident)
                or now.time - started > _LONGEST_SETTLING
            )

        self._wait(limits, is_settled)

    def ask(self, request: AgentRequest, limits: Limits) -> list[AgentReply]:
        """Send a request to every Python process. Returns the replies of those that have models."""
        request = request._replace(serial=next(self._serials))
        folder = self.run.folder
        asked = []
        for member in self.group.members(fresh=True):
            with contextlib.suppress(OSError):  # the process is not Python, or has ended
                pipe = os.open(folder / f"{member.pid}{agent.PIPE}", os.O_WRONLY | os.O_NONBLOCK)
                with open(pipe, "wb") as file:
                    file.write(json.dumps(request).encode() + b"\n")
                asked.append((member, folder / agent.reply_name(member.pid, request.serial)))
        end = time.monotonic() + _REPLY_SECONDS

        def have_replied() -> bool:
            waiting = (each for each, reply in asked if not reply.exists())
            return time.monotonic() > end or not any(map(psutil.Process.is_running, waiting))

        self._wait(limits, have_replied)
        replies = (json.loads(reply.read_bytes()) for _, reply in asked if reply.exists())
        return [AgentReply(*each) for each in replies if each]
