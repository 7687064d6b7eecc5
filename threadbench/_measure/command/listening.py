"""Noticing that a command is a server, which waits for requests and would never end."""

from __future__ import annotations

import time

from threadbench._measure.command.run import CommandRun
from threadbench._measure.messages import IsListening

_IDLE_SECONDS = 3.0
_IDLE_SHARE = 0.05  # of one CPU


class ListeningCheck:
    """Raises IsListening once a run has been idle for some seconds, with a port and no peer.

    The processes of a distributed job listen too, but they are connected to each other.
    """

    def __init__(self, run: CommandRun) -> None:
        self._run = run
        self._since = time.monotonic()
        self._cpu_seconds = 0.0

    def __call__(self) -> None:
        group = self._run.start()
        now, cpu_seconds = time.monotonic(), group.usage()[1]
        is_busy = abs(cpu_seconds - self._cpu_seconds) > _IDLE_SHARE * _IDLE_SECONDS
        if not is_busy and now - self._since < _IDLE_SECONDS:
            return
        if not is_busy and (ports := group.listening_ports()) and not group.is_connected():
            raise IsListening(ports[0])
        self._since, self._cpu_seconds = now, cpu_seconds
