"""The TCP sockets that some processes have open."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import NamedTuple

import psutil


class Sockets(NamedTuple):
    """The ports on which some processes listen, and those to which they are connected."""

    listening: set[int]
    remote: set[int]

    @classmethod
    def of(cls, pids: Iterable[int]) -> Sockets:
        found = cls(set(), set())
        for pid in pids:
            with contextlib.suppress(psutil.Error):  # the process has ended
                for each in psutil.Process(pid).net_connections("tcp"):
                    if each.status == psutil.CONN_LISTEN and each.laddr:
                        found.listening.add(each.laddr.port)
                    elif each.status == psutil.CONN_ESTABLISHED and each.raddr:
                        found.remote.add(each.raddr.port)
        return found
