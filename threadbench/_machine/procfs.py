"""A process's threads and files, from /proc. Where there is none, they come out empty."""

from __future__ import annotations

import os
import re

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
_FLAGS_FIELD = 6
_TIME_FIELDS = slice(11, 13)


def read(path: str) -> str:
    """A file of a process that may be gone by now."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall().decode(errors="replace")
    except OSError:
        return ""


def threads(pid: int | str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def status(pid: int, thread: int) -> list[str]:
    """The fields after the name: state, parent and so on. Empty if the thread is gone."""
    return read(f"/proc/{pid}/task/{thread}/stat").rpartition(")")[2].split()


def environment(pid: int) -> dict[str, str]:
    """The variables that a process was started with."""
    pairs = (each.partition("=") for each in read(f"/proc/{pid}/environ").split("\0"))
    return {name: value for name, _, value in pairs}


def is_fork(pid: int) -> bool:
    """Whether a process was forked, and has run no other program since."""
    fields = status(pid, pid)
    return bool(fields and int(fields[_FLAGS_FIELD]) & _FORKED_WITHOUT_EXEC)


def is_idle_fork_server(pid: int) -> bool:
    """Whether it is multiprocessing's, and has started no thread that its children would lack."""
    is_server = "multiprocessing.forkserver" in read(f"/proc/{pid}/cmdline")
    return is_server and len(threads(pid)) == 1 and not is_fork(pid)


def cpu_seconds(pid: int, thread: int) -> float:
    """What a thread has used. A kernel without scheduler statistics counts in ticks."""
    if exact := read(f"/proc/{pid}/task/{thread}/schedstat"):
        return int(exact.split()[0]) / 1e9
    return sum(map(int, status(pid, thread)[_TIME_FIELDS])) / os.sysconf("SC_CLK_TCK")


def code_ranges(pid: int) -> list[tuple[int, int, str]]:
    """Where each file's machine code lies in a process."""
    pattern = r"^([0-9a-f]+)-([0-9a-f]+) ..x. \S+ \S+ \S+ +(/.*)$"
    ranges = re.findall(pattern, read(f"/proc/{pid}/maps"), re.MULTILINE)
    return [(int(start, 16), int(end, 16), path) for start, end, path in ranges]


def thread_names() -> dict[int, str]:
    """Those of this process."""
    return {thread: read(f"/proc/self/task/{thread}/comm").strip() for thread in threads("self")}
