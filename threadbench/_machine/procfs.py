"""Reading a process's threads and files from /proc. Results are empty where there is no /proc."""

from __future__ import annotations

import os
import re

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
_FLAGS_FIELD = 6
TIME_FIELDS = slice(11, 13)


def read(path: str) -> str:
    """Return the text of a /proc file, or "" if it is unreadable, as when its process is gone."""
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
    """Return a thread's stat fields after its name: state, parent and so on.

    The list is empty if the thread is gone.
    """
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
    """Whether a process is multiprocessing's fork server, with no thread that a fork would lack."""
    is_server = "multiprocessing.forkserver" in read(f"/proc/{pid}/cmdline")
    return is_server and len(threads(pid)) == 1 and not is_fork(pid)


def cpu_seconds(pid: int, thread: int) -> float:
    """Return a thread's CPU time.

    A kernel without scheduler statistics counts it in whole ticks.
    """
    if exact := read(f"/proc/{pid}/task/{thread}/schedstat"):
        return int(exact.split()[0]) / 1e9
    return sum(map(int, status(pid, thread)[TIME_FIELDS])) / os.sysconf("SC_CLK_TCK")


def code_ranges(pid: int) -> list[tuple[int, int, str]]:
    """Return the start, end and file of each range of machine code that a process has mapped."""
    pattern = r"^([0-9a-f]+)-([0-9a-f]+) ..x. \S+ \S+ \S+ +(/.*)$"
    ranges = re.findall(pattern, read(f"/proc/{pid}/maps"), re.MULTILINE)
    return [(int(start, 16), int(end, 16), path) for start, end, path in ranges]


def thread_names() -> dict[int, str]:
    """Return the name of each of this process's threads, by thread id."""
    return {thread: read(f"/proc/self/task/{thread}/comm").strip() for thread in threads("self")}
