"""Protecting the user's files from a command that a search runs, or else asking for consent."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from threadbench._errors import InputError
from threadbench._isolation.start import NoView
from threadbench._isolation.view import Views, views_for
from threadbench._report.text import printable
from threadbench._studies.recorder import Recorder
from threadbench._workloads.command import Command
from threadbench._workloads.target import Target

_MOST_NAMED = 6


def _ask_consent(command: Command, reason: str) -> None:
    risk = (
        f"no private view of your files can be made here ({reason}). Without one, {command.name}"
        " runs many times on your real files, at times twice at once, and is stopped midway. Any"
        " file that it writes, such as a checkpoint or a log, may be replaced by a partial one."
    )
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
        raise InputError(f"{risk} To accept that, add --in-place (in Python, in_place=True)")
    print(f"threadbench: {printable(risk)}\nGo on? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("the command was not run")


def _changes_line(changed: Collection[Path]) -> str:
    """Return a note of the files that a command would have changed, the current folder's first."""
    cwd = Path.cwd()
    names = [os.path.relpath(path) if path.is_relative_to(cwd) else str(path) for path in changed]
    names.sort(key=lambda name: (os.path.isabs(name), name.count(os.sep), name))
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    listed = " ".join(", ".join(names[:_MOST_NAMED]).splitlines())
    return f"Your files are as they were. The command would have changed {listed}{more}."


@contextlib.contextmanager
def protecting(target: Target, recorder: Recorder, is_wanted: bool) -> Iterator[Views | None]:
    """Yield copy-on-write views of the files for a command's runs, or None to use the real files.

    If views are wanted and cannot be made, the run goes on only if the user agrees at the terminal.
    """
    with contextlib.ExitStack() as stack:
        views = None
        if is_wanted and isinstance(target, Command):
            try:
                views = stack.enter_context(views_for(target.argv))
            except NoView as error:
                _ask_consent(target, str(error))
        try:
            yield views
        finally:
            if views and views.changed:
                recorder.warn(_changes_line(views.changed))
