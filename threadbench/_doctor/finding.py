"""What the doctor found, and the fix that most findings have."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from threadbench._runtimes.catalogue import count_variables, runtime_of
from threadbench._settings.values import export_line


@dataclass(frozen=True)
class Finding:
    """One cause of slowness, with its evidence and its fix."""

    cause: str  # a fixed word for programs, such as "competing-pools"
    title: str
    evidence: str
    fix: str  # shell, to paste
    otherwise: str | None = None  # another way, usually in Python


def cap_line(threads: int, libraries: Collection[str]) -> str:
    """The shell line that holds all of these libraries to a count."""
    counts = {runtime_of(library).knob: threads for library in libraries}
    return export_line(count_variables(counts, {}, libraries) or {"OMP_NUM_THREADS": str(threads)})
