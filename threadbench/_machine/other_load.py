"""How busy other programs keep our CPUs, and whether the CPUs' clocks are steady."""

from __future__ import annotations

import os
import time
from collections.abc import Collection
from pathlib import Path

from . import procfs, sysfs

_WORKING_FIELDS = (0, 1, 2, 5, 6)  # of /proc/stat: user, nice, system, irq and softirq
_SCALING_GOVERNORS = ("powersave", "ondemand", "conservative", "schedutil")
# With these drivers the CPU picks its own clock, and "powersave" is their usual, fast mode.
_SELF_SCALING_DRIVERS = ("intel_pstate", "amd-pstate-epp")
_LOOK_SECONDS = 0.2


def busy_seconds(cpus: Collection[int]) -> float:
    """The time that all programs together have run on these CPUs since the machine started."""
    names = {f"cpu{each}" for each in cpus}
    lines = (line.split() for line in procfs.read("/proc/stat").splitlines())
    ticks = (int(line[1 + at]) for line in lines if line[0] in names for at in _WORKING_FIELDS)
    return sum(ticks) / os.sysconf("SC_CLK_TCK")


def busy_cpus(cpus: Collection[int]) -> float:
    """Measure, for a fifth of a second, how many of these CPUs other programs keep busy."""
    before, started = busy_seconds(cpus) - time.process_time(), time.monotonic()
    time.sleep(_LOOK_SECONDS)
    return (busy_seconds(cpus) - time.process_time() - before) / (time.monotonic() - started)


def scaling_governor(cpu: int, root: Path = Path("/")) -> str | None:
    """The CPU's frequency governor, if it is one that changes the clock with the load."""
    folder = root / f"sys/devices/system/cpu/cpu{cpu}/cpufreq"
    governor = sysfs.read(folder / "scaling_governor")
    is_self_scaling = sysfs.read(folder / "scaling_driver") in _SELF_SCALING_DRIVERS
    return governor if governor in _SCALING_GOVERNORS and not is_self_scaling else None
