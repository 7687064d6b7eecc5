"""The doctor's ``Finding``, and the shell lines that most findings give as their fix."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from threadbench._runtimes.catalogue import count_variables, runtime_of
from threadbench._runtimes.injection import KNOBS_VARIABLE, OPENMP_COUNT, SITE
from threadbench._settings.values import export_line, spell_all

COMMAND = "COMMAND"  # in advice, it stands for the command that was watched


@dataclass(frozen=True)
class Finding:
    """One cause of slowness, with its evidence and its fix."""

    cause: str  # a fixed word for programs, such as "competing-pools"
    title: str
    evidence: str
    fix: str  # a line for the shell, or a shell comment that names a change to the program
    otherwise: str | None = None  # another way, usually in Python


def injection_line(variables: Mapping[str, str], injected: Mapping[str, object]) -> str:
    """Return a shell line that exports variables, and has threadbench apply ``injected``."""
    if not injected:
        return export_line(dict(variables))
    line = export_line({**variables, KNOBS_VARIABLE: spell_all(injected)})
    return f'{line} PYTHONPATH={shlex.quote(SITE)}"${{PYTHONPATH:+:$PYTHONPATH}}"'


def cap_line(threads: int, libraries: Collection[str], loaded: Collection[str] = ()) -> str:
    """Return the shell line that limits all of these libraries to a thread count.

    For a library that no variable limits, the line loads threadbench's code into every Python.
    """
    counts = {runtime_of(library).knob: threads for library in libraries}
    variables = count_variables(counts, {}, libraries)
    runtimes = map(runtime_of, (*libraries, *loaded))
    deaf = {each.knob for each in runtimes if each.needs_code and not each.count_variables}
    injected = {knob: threads for knob in counts if knob in deaf}
    return injection_line(variables or ({} if injected else {OPENMP_COUNT: str(threads)}), injected)
