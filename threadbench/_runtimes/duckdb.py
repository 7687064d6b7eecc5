"""DuckDB, in which each database has a pool that can be resized."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from .._machine import procfs
from .patching import compiled_instances, intercept
from .pool import Pool, SharedPool, lock, warn_once
from .runtime import Runtime

_OWN_COUNT = ("threads", "worker_threads")


class _Databases(SharedPool):
    """The thread pools of all open DuckDB databases, controlled as one.

    Each database is reached through a cursor, since a statement on the connection would discard its
    pending result.
    """

    library = knob = "duckdb"
    own_call = "`SET threads`"

    def __init__(self, duckdb: Any) -> None:
        super().__init__()
        self._duckdb = duckdb
        self.version = getattr(duckdb, "__version__", None)
        self._connections: weakref.WeakSet[Any] = weakref.WeakSet()
        self._before: list[tuple[weakref.ref[Any], int]] = []  # counts to restore, the oldest first
        self._applied: int | None = None
        # Resizing joins a database's threads, and a fork has left its parent's behind.
        self._is_inherited = procfs.is_fork(os.getpid()) and len(procfs.threads("self")) == 1
        if not self._is_inherited:
            self._connections.update(compiled_instances(duckdb.DuckDBPyConnection))
        os.register_at_fork(after_in_child=self._forget)
        connect = duckdb.connect
        for module in list(sys.modules.values()):  # some have `from duckdb import connect`
            if type(module) is type(sys) and vars(module).get("connect") is connect:
                intercept(module, "connect", self._connect)

    def _forget(self) -> None:
        self._connections.clear()
        self._before.clear()
        self._is_inherited = True

    def _open(self) -> list[Any]:
        """Return the known connections, and the default one, which nothing else may be holding."""
        threads = len(procfs.threads("self")) if self._is_inherited else 0
        self._default = self._duckdb.default_connection()
        if self._is_inherited and len(procfs.threads("self")) > threads:
            self._is_inherited = False  # it has only now been made
        if not self._is_inherited:
            self._connections.add(self._default)
        return list(self._connections)

    def _count_of(self, connection: Any) -> int | None:
        with contextlib.suppress(self._duckdb.Error), connection.cursor() as cursor:
            return int(cursor.execute("SELECT current_setting('threads')").fetchone()[0])
        return None  # it is closed

    def _resize(self, connection: Any, count: int) -> None:
        if self._count_of(connection) in (None, count):
            return
        try:
            with connection.cursor() as cursor:
                cursor.execute(f"SET threads = {count:d}")
        except self._duckdb.Error:
            warn_once(
                "duckdb keeps its threads in a database whose configuration is locked:"
                f" open it with `config={{'threads': {count}}}`",
                self.library,
            )

    def _note(self, connection: Any) -> None:
        if count := self._count_of(connection):
            self._before.append((weakref.ref(connection), count))

    def _connect(self, connect: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        connection = connect(*args, **kwargs)
        config = kwargs.get("config") or (args[2] if len(args) > 2 else None) or {}
        with lock:
            if self.limit and any(name in config for name in _OWN_COUNT):
                self.note_own_count(self._count_of(connection) or 0, "`threads` from its config")
                return connection
            self._connections.add(connection)
            if limit := self.limit:
                self._note(connection)
                self._resize(connection, limit)
        return connection

    def get(self) -> int:
        counts = filter(None, map(self._count_of, self._open()))
        return max(counts, default=self.limit or os.cpu_count() or 1)

    def set(self, count: int) -> None:
        for connection in self._open():
            self._resize(connection, count)

    def remember(self) -> None:
        for connection in self._open():
            self._note(connection)

    def settle(self) -> None:
        if (limit := self.limit) and limit != self._applied:
            self.set(limit)
        self._applied = limit
        while self._before and not limit:  # a database's oldest saved count is restored last
            reference, count = self._before.pop()
            if (connection := reference()) is not None:
                self._resize(connection, count)


class DuckDb(Runtime):
    """The DuckDB runtime.

    It sizes itself by the host, whatever the affinity, and has no variable.
    """

    name = knob = package = "duckdb"
    knob_help = "Threads of each DuckDB database"
    threads_file = r"/(_?duckdb\.[^/]*so|libduckdb[^/]*)$"
    has_own_threads = needs_code = True

    def in_package(self, module: Any) -> Pool | None:
        return _Databases(module) if callable(vars(module).get("default_connection")) else None
