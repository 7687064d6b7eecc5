"""Ending processes and removing folders.

The guardian runs this file as a script once threadbench has died, so it imports only the standard
library.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterable
from pathlib import Path

GRACE_SECONDS = 2.0  # between asking a process to end and killing it
_POLL_SECONDS = 0.005
_LONGEST_DYING = 5.0  # a process that is stuck in the kernel is not waited for any longer


def _proc_file(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _stat_fields(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat after the name: state, parent, group and so on."""
    return _proc_file(pid, "stat").rpartition(b")")[2].split()


def _is_alive(pid: int) -> bool:
    return _stat_fields(pid)[:1] not in ([], [b"Z"], [b"X"])


def find_processes(mark: str, group: int | None = None, known: Collection[int] = ()) -> set[int]:
    """Return the live processes of a program, with all their descendants.

    A process belongs to the program if it has the variable ``mark``, is in the process group
    ``group``, or is in ``known``.
    """
    parents = {}
    found = set()
    for pid in (int(path.name) for path in Path("/proc").glob("[0-9]*")):
        if (fields := _stat_fields(pid)) and fields[0] not in (b"Z", b"X"):
            parents[pid] = int(fields[1])
            is_ours = pid in known or int(fields[2]) == group
            if is_ours or mark.encode() in _proc_file(pid, "environ"):
                found.add(pid)
    while children := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= children
    return found


def _signal_to_ask(pid: int) -> int:
    """Return the signal that asks a process to end: SIGTERM, unless it handles only SIGINT.

    Most Python programs handle only SIGINT, which runs their ``finally`` blocks where SIGTERM does
    not.
    """
    mask = _proc_file(pid, "status").partition(b"SigCgt:")[2].split()[:1]
    handled = int(mask[0], 16) if mask else 0
    choices = (each for each in (signal.SIGTERM, signal.SIGINT) if handled >> (each - 1) & 1)
    return next(choices, signal.SIGTERM)


def _send(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _wait_for(pids: Iterable[int], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for pid in pids:
        while _is_alive(pid) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def _ask_to_end(pids: Collection[int]) -> None:
    for pid in pids:
        _send(pid, _signal_to_ask(pid))
    for pid in pids:
        _send(pid, signal.SIGCONT)


def end_processes(
    mark: str, group: int | None = None, known: Collection[int] = (), grace: float = GRACE_SECONDS
) -> None:
    """Ask a program's processes to end, and kill those that are left after ``grace`` seconds."""
    running = find_processes(mark, group, known)
    try:
        if grace:
            _ask_to_end(running)
            _wait_for(running, grace)
    finally:  # a second Ctrl-C cuts the grace short, and must leave nothing running either
        killed: set[int] = set()
        # A process may start another between being listed and being killed.
        while running and (left := find_processes(mark, group, running) - killed):
            killed |= left
            for pid in left:
                _send(pid, signal.SIGKILL)
        if group:  # where there is no /proc, this is all that happens
            _send(-group, signal.SIGKILL)
        _wait_for(killed, _LONGEST_DYING)


def remove_tree(folder: str | Path) -> None:
    """Remove a folder of ours, even where it holds folders without permissions."""
    shutil.rmtree(folder, ignore_errors=True)
    for place, names, _ in os.walk(folder):
        for path in (os.path.join(place, name) for name in names):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _carry_out(lines: Iterable[str]) -> None:
    """Run the guardian's outstanding tasks: end processes, run commands, then remove folders.

    Each line is a task's number with its details, or with null once the task has been withdrawn.
    """
    tasks = [*filter(None, dict(json.loads(line) for line in lines if line.strip()).values())]
    programs = [task["processes"] for task in tasks if "processes" in task]
    running = {pid for program in programs for pid in find_processes(*program)}
    _ask_to_end(running)
    _wait_for(running, GRACE_SECONDS)
    for mark, group, _ in programs:
        end_processes(mark, group, running, grace=0)
    for task in tasks:
        if "command" in task:
            subprocess.run(task["command"], check=False)
    for task in tasks:
        if "folder" in task:
            remove_tree(task["folder"])


if __name__ == "__main__":
    _carry_out(sys.stdin)
