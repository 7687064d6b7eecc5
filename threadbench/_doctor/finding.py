"""What the doctor found, and the fix that most findings have."""

from __future__ import annotations

import shlex
from collections.abc import Collection
from dataclasses import dataclass

from threadbench._runtimes.catalogue import count_variables, runtime_of
from threadbench._runtimes.injection import KNOBS_VARIABLE, SITE
from threadbench._settings.values import export_line, spell_all


@dataclass(frozen=True)
class Finding:
    """One cause of slowness, with its evidence and its fix."""

    cause: str  # a fixed word for programs, such as "competing-pools"
    title: str
    evidence: str
    fix: str  # shell, to paste
    otherwise: str | None = None  # another way, usually in Python


def cap_line(threads: int, libraries: Collection[str], loaded: Collection[str] = ()) -> str:
    """The shell line that holds all of these libraries to a count.

    One that no variable holds gets our code, which the line puts into every Python.
    """
    counts = {runtime_of(library).knob: threads for library in libraries}
    variables = count_variables(counts, {}, libraries)
    runtimes = map(runtime_of, (*libraries, *loaded))
    deaf = {each.knob for each in runtimes if each.needs_code and not each.count_variables}
    if injected := {knob: threads for knob in counts if knob in deaf}:
        line = export_line(variables | {KNOBS_VARIABLE: spell_all(injected)})
        return f'{line} PYTHONPATH={shlex.quote(SITE)}"${{PYTHONPATH:+:$PYTHONPATH}}"'
    return export_line(variables or {"OMP_NUM_THREADS": str(threads)})
