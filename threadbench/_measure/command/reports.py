"""Combining the reports that a command's Python processes write about themselves."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from threadbench._launch.inside import Report
from threadbench._machine.budget import allowed_cpus
from threadbench._runtimes.catalogue import runtime_of
from threadbench._runtimes.reading import PoolInfo, Reading
from threadbench._runtimes.thread_owners import idle_among
from threadbench._settings.catalogue import MODEL_KNOBS
from threadbench._settings.knobs.model import NOT_REACHED


def read_all(folder: Path) -> list[Report]:
    """Read every report in a folder, in the order that the processes started."""
    reports = []
    for path in folder.iterdir():
        with contextlib.suppress(EOFError, ValueError):  # it was killed as it wrote
            reports.append(Report.read(path))
    return sorted(reports, key=lambda report: report.started)


def _settable(libraries: Collection[str]) -> list[str]:
    """Return the libraries whose thread pools environment variables can size separately.

    Each of the others reads the same variable as one of those returned.
    """
    return [each for each in libraries if runtime_of(each).is_apart_from(libraries)]


def pools(reports: Sequence[Report], mapped: Collection[str]) -> list[PoolInfo]:
    """Return a run's settable pools, from its reports and the libraries that it ``mapped``.

    A pool that was only seen from outside the process is assumed to have its default count.
    """
    by_name: dict[str, PoolInfo] = {}
    for pool in (PoolInfo(*each) for report in reports for each in report.pools):
        by_name.setdefault(pool.library, pool)
    for name in sorted(name for name in mapped if runtime_of(name).has_pool):
        runtime = runtime_of(name)
        threads = runtime.stock_threads or len(allowed_cpus())
        by_name.setdefault(name, PoolInfo(name, runtime.knob, threads))
    return [by_name[name] for name in _settable(by_name)]


def idle(reports: Sequence[Report], loaded: Sequence[PoolInfo], seen: set[str] | None) -> set[str]:
    """Return the names of the loaded pools that did no work in a run.

    ``seen`` has the pools that were seen at work from outside the processes.
    """
    accounts = [
        each for each in (seen, *(report.working for report in reports)) if each is not None
    ]
    working = set().union(*accounts) if accounts else None
    unused = {name for report in reports for name in report.unused}
    used = {name for report in reports for name, *_ in report.pools if name not in report.unused}
    return idle_among(loaded, working) | (unused - used - (working or set()))


def readings(
    reports: Sequence[Report], logged: Sequence[Reading], asked: Collection[str]
) -> list[Reading]:
    """Merge the readings of a run's processes into one for each library and knob.

    Where several processes have a library, the first one's value is used. A model knob has taken
    effect if it has in any process, and has not if no process had a model.
    """
    values: dict[tuple[str | None, str], Any] = {}
    reported = (each for report in reports for each in report.readings)
    for library, knob, value in (*reported, *map(astuple, logged)):
        if values.get((library, knob)) in (None, NOT_REACHED):
            values[library, knob] = value
    for knob in MODEL_KNOBS if reports else ():
        if knob in asked:
            values.setdefault(("model", knob), NOT_REACHED)
    sized = {(name, knob) for report in reports for name, knob, *_ in report.pools}
    settable = _settable({name for name, _ in sized})
    return [
        Reading(*key, value)
        for key, value in values.items()
        if key not in sized or key[0] in settable
    ]
