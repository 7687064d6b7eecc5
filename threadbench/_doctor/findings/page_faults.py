"""The doctor's check for time lost to page faults, as memory is freed and allocated again."""

from __future__ import annotations

from collections.abc import Iterator

from threadbench._doctor.finding import Finding
from threadbench._doctor.observer import Observation
from threadbench._settings.catalogue import KNOBS
from threadbench._settings.values import export_line

_SMALLEST_SHARE = 0.1  # of the run's time


def check(seen: Observation) -> Iterator[Finding]:
    if seen.fault_seconds > max(0.1, _SMALLEST_SHARE * seen.seconds):
        title = "Freed memory goes back to the system and is faulted in again"
        evidence = (
            f"{seen.repeated_faults:,} page faults beyond those that its peak size needs: about"
            f" {seen.fault_seconds:.1f} s of CPU time in a run of {seen.seconds:.1f} s"
        )
        yield Finding(
            "page-faults", title, evidence, export_line(KNOBS["heap"].variables("keep", {}))
        )
