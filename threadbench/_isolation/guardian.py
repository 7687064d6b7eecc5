"""The guardian: a small process that cleans up if this one dies, even by SIGKILL.

It is a shell that collects tasks from a pipe. The pipe closes when this process ends, and the shell
then hands the tasks that were not withdrawn to ``cleanup.py``.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

# The paths are in variables, so that `pkill -f python` does not kill the guardian too.
_SCRIPT = """exec 3<&0
(
    while read -r line <&3; do
        [ "$line" = done ] && exit
        tasks="$tasks$line
"
    done
    printf %s "$tasks" | "$GUARDIAN_PYTHON" -I -S "$GUARDIAN_SCRIPT"
) &"""

Withdraw = Callable[[], None]


class _Guardian:
    """This process's end of the pipe to the guardian, and the tasks that are outstanding."""

    def __init__(self) -> None:
        self._pipe: int | None = None
        self._tasks: dict[int, dict[str, Any]] = {}
        self._numbers = itertools.count()
        self._lock = threading.RLock()

    def _start(self) -> None:
        script = Path(__file__).with_name("cleanup.py")
        environ = os.environ | {"GUARDIAN_PYTHON": sys.executable, "GUARDIAN_SCRIPT": str(script)}
        reading, self._pipe = os.pipe()
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with open(reading, "rb") as tasks:
            words = ["/bin/sh", "-c", _SCRIPT]
            subprocess.call(
                words, stdin=tasks, env=environ, cwd="/", start_new_session=True, **quiet
            )

    def _write(self, line: str) -> None:
        assert self._pipe is not None
        os.write(self._pipe, f"{line}\n".encode())

    def _close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
        self._pipe = None

    def _send(self, number: int) -> None:
        if self._pipe is not None:
            with contextlib.suppress(BrokenPipeError):
                return self._write(json.dumps([number, self._tasks.get(number)]))
        self._close()  # there is no guardian yet, or it has been killed
        self._start()
        for task in self._tasks.items():
            self._write(json.dumps(task))
        return None

    def add(self, **task: Any) -> Withdraw:
        with self._lock:
            number = next(self._numbers)
            self._tasks[number] = task
            self._send(number)

        def withdraw() -> None:
            with self._lock:
                if self._tasks.pop(number, None):
                    self._send(number)

        return withdraw

    def dismiss(self) -> None:
        if self._pipe is not None and not self._tasks:
            with contextlib.suppress(BrokenPipeError):
                self._write("done")

    def leave_to_parent(self) -> None:
        """Drop the pipe and the tasks in a forked child.

        The child's copy of the pipe would hide the parent's death from the guardian.
        """
        self._close()
        self._tasks = {}
        self._lock = threading.RLock()


_guardian = _Guardian()
atexit.register(_guardian.dismiss)
os.register_at_fork(after_in_child=_guardian.leave_to_parent)


def new_mark() -> str:
    """Return a unique variable name by which a program's processes can be found later."""
    return f"THREADBENCH_GROUP_{os.urandom(8).hex()}"


def guard_processes(mark: str, group: int | None = None, known: Collection[int] = ()) -> Withdraw:
    """Have the guardian end a program's processes if this process dies.

    ``cleanup.find_processes`` says how the arguments select them.
    """
    return _guardian.add(processes=[mark, group, list(known)])


def guard_with_command(argv: Sequence[str]) -> Withdraw:
    """Have a command run if we die, after the processes have ended and before the folders go."""
    return _guardian.add(command=list(argv))


def guard_folder(folder: Path) -> Withdraw:
    """Have a folder removed if we die."""
    return _guardian.add(folder=str(folder))
