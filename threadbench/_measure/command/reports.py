"""What a command's Python processes said of themselves, put together."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from threadbench._launch.inside import Report
from threadbench._machine.budget import allowed_cpus
from threadbench._runtimes.catalogue import runtime_of
from threadbench._runtimes.reading import PoolInfo, Reading


def read_all(folder: str) -> list[Report]:
    """In the order that the processes started."""
    reports = []
    for path in Path(folder).iterdir():
        with contextlib.suppress(EOFError, ValueError):  # it was killed as it wrote
            reports.append(Report.read(path))
    return sorted(reports, key=lambda report: report.started)


def _settable(libraries: Collection[str]) -> list[str]:
    """The pools that variables can size. The others follow one of these."""
    return [each for each in libraries if runtime_of(each).is_apart_from(libraries)]


def pools(reports: Sequence[Report], mapped: Collection[str]) -> list[PoolInfo]:
    """A pool that was only seen from outside is taken to have one thread for each CPU."""
    by_name: dict[str, PoolInfo] = {}
    for pool in (PoolInfo(*each) for report in reports for each in report.pools):
        by_name.setdefault(pool.library, pool)
    for name in sorted(name for name in mapped if runtime_of(name).has_pool):
        by_name.setdefault(name, PoolInfo(name, runtime_of(name).knob, len(allowed_cpus())))
    return [by_name[name] for name in _settable(by_name)]


def readings(reports: Sequence[Report]) -> list[Reading]:
    """Where several processes have a library, the first speaks for it."""
    values: dict[tuple[str | None, str], Any] = {}
    for library, knob, value in (each for report in reports for each in report.readings):
        if values.get((library, knob)) is None:
            values[library, knob] = value
    sized = {(name, knob) for report in reports for name, knob, _ in report.pools}
    settable = _settable({name for name, _ in sized})
    return [
        Reading(*key, value)
        for key, value in values.items()
        if key not in sized or key[0] in settable
    ]
