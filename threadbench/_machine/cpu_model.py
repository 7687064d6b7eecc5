"""The name of a CPU's model."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from . import sysfs

UNKNOWN = "unknown CPU"
# ARM's /proc/cpuinfo has no name, only the part number of Arm's own designs.
_ARM_PARTS = {
    "0xd03": "Cortex-A53",
    "0xd05": "Cortex-A55",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse-N1",
    "0xd40": "Neoverse-V1",
    "0xd41": "Cortex-A78",
    "0xd46": "Cortex-A510",
    "0xd47": "Cortex-A710",
    "0xd49": "Neoverse-N2",
    "0xd4d": "Cortex-A715",
    "0xd4e": "Cortex-X3",
    "0xd4f": "Neoverse-V2",
}


def from_kernel(cpuinfo: str) -> str:
    keys = sysfs.fields(cpuinfo)
    if keys.get("CPU implementer") == "0x41":
        parts = dict.fromkeys(re.findall(r"^CPU part\s*:\s*(\S+)", cpuinfo, re.MULTILINE))
        return " + ".join(_ARM_PARTS.get(part, f"Arm part {part}") for part in parts)
    return " ".join((keys.get("model name") or keys.get("cpu") or "").split()) or UNKNOWN


@cache
def probed() -> dict[str, Any]:
    """Return py-cpuinfo's description of the CPU.

    Probing takes over a second, so it is used only where the kernel gives no name.
    """
    import cpuinfo

    return dict(cpuinfo.get_cpu_info())


def local() -> str:
    name = from_kernel(sysfs.read(sysfs.ROOT / "proc/cpuinfo"))
    return probed().get("brand_raw", name) if name == UNKNOWN else name
