"""Detecting that a wrapper, such as ``env`` or a shell script, keeps a knob from Python."""

from __future__ import annotations

import contextlib
import os
import re
import select
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NoReturn

from threadbench._launch.program import PYTHON_NAME
from threadbench._machine import procfs
from threadbench._runtimes.injection import SITE

# For each variable that exec has set, the knobs that depend on it, as the user would write them.
Carriers = Mapping[str, Sequence[str]]

_WATCH_SECONDS = 600.0  # a wrapper has started its program by then
_POLL_SECONDS = 0.005, 1.0  # at first, and at the most


def _is_python(argv: Sequence[str]) -> bool:
    return bool(argv and PYTHON_NAME.fullmatch(os.path.basename(argv[0])))


def _isolating_flag(argv: Sequence[str]) -> str | None:
    """Return the flag of a Python command line, if any, that skips our sitecustomize."""
    for before, word in pairwise(argv):
        if found := re.match(r"-[bBdiOPqRsuvx]*([IES])", word):
            return f"-{found[1]}"
        if re.match(r"-\w*[cm]", word) or not (word.startswith("-") or before in ("-X", "-W")):
            break
    return None


def _is_kept(name: str, wanted: str, found: str | None) -> bool:
    if name == "PYTHONPATH":
        return SITE in (found or "").split(os.pathsep)
    if name == "LD_PRELOAD":
        return set(wanted.split()) <= set(re.split("[ :]", found or ""))
    return found == wanted


def _violation(
    argv: Sequence[str], found: Mapping[str, str], wanted: Mapping[str, str], carriers: Carriers
) -> str | None:
    """Describe the knobs that did not reach a Python process with these arguments and variables."""
    lost = [name for name in carriers if not _is_kept(name, wanted[name], found.get(name))]
    knobs = " ".join(dict.fromkeys(knob for name in lost for knob in carriers[name]))
    if "PYTHONPATH" in lost:
        return (
            f"{knobs} did not reach Python, as the command replaces PYTHONPATH:"
            " have it add to $PYTHONPATH, or set that before threadbench exec"
        )
    if lost:
        return f"{knobs} did not reach Python, as the command changes {', '.join(lost)}"
    if "PYTHONPATH" in carriers and (flag := _isolating_flag(argv)):
        knobs = " ".join(carriers["PYTHONPATH"])
        return f"{knobs} did not reach Python, as {flag} keeps it from loading code on PYTHONPATH"
    return None


def _pythons(pid: int, own_arguments: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the id and the arguments of each outermost Python process of a command."""
    arguments = procfs.read(f"/proc/{pid}/cmdline")
    argv = arguments.split("\0")
    if arguments != own_arguments and _is_python(argv):
        yield pid, argv
    elif pid != os.getpid():
        for child in procfs.read(f"/proc/{pid}/task/{pid}/children").split():
            yield from _pythons(int(child), own_arguments)


def _watch(command: int, wanted: Mapping[str, str], carriers: Carriers) -> None:
    own_arguments = procfs.read("/proc/self/cmdline")
    has_ended = os.pidfd_open(command)
    started = time.monotonic()
    while (waited := time.monotonic() - started) < _WATCH_SECONDS:
        for pid, argv in _pythons(command, own_arguments):
            pairs = (
                each.partition("=") for each in procfs.read(f"/proc/{pid}/environ").split("\0")
            )
            found = {name: value for name, _, value in pairs if name}
            if found and (violation := _violation(argv, found, wanted, carriers)):
                os.write(2, f"threadbench: {violation}\n".encode())
                return
        shortest, longest = _POLL_SECONDS
        if select.select([has_ended], [], [], min(longest, shortest + waited / 20))[0]:
            return


def _be_watcher(command: int, wanted: Mapping[str, str], carriers: Carriers) -> NoReturn:
    """Fork a process that watches the command, and exit.

    The watcher is a grandchild, so that the command has no child that it did not start.
    """
    try:
        if os.fork() == 0:
            os.closerange(0, 2)
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))
            _watch(command, wanted, carriers)
    finally:
        os._exit(0)


def _is_python_script(program: str) -> bool:
    with contextlib.suppress(OSError), open(program, "rb") as file:
        return bool(re.match(rb"#!\S*python[\d.]*\s*$", file.readline(200)))
    return False


def check(argv: Sequence[str], environ: Mapping[str, str], carriers: Carriers) -> str | None:
    """Check that the knobs will reach Python, just before this process starts the command.

    If the command is Python itself, return a message about any lost knobs. Any other command is
    watched from a small process, which prints a message if a Python starts without our variables.
    """
    program = shutil.which(argv[0])
    if not (carriers and program):
        return None
    if _is_python(argv):
        return _violation(argv, environ, environ, carriers)
    if sys.platform == "linux" and not _is_python_script(program):
        command = os.getpid()
        with contextlib.suppress(OSError):
            os.waitpid(os.fork() or _be_watcher(command, environ, carriers), 0)
    return None
