"""Reading the start-up knobs back in this process."""

from __future__ import annotations

import re
import sys

from threadbench._runtimes import registry
from threadbench._runtimes.injected import _threadbench_probe as probe

allocator, heap, huge_pages = probe.allocator, probe.heap, probe.huge_pages
_SPINS_FOR_EVER = 10**10
_BANNER = re.compile(
    r"\n?OPENMP DISPLAY ENVIRONMENT BEGIN.*?OPENMP DISPLAY ENVIRONMENT END\n", re.S
)
# GNU OpenMP has no other way to tell its wait policy than to print it as it loads.
SHOW_BANNER = {"OMP_DISPLAY_ENV": "verbose"}


def inter_op() -> int | None:
    torch = sys.modules.get("torch")
    return None if torch is None else int(torch.get_num_interop_threads())


def without_banner(text: str) -> str:
    return _BANNER.sub("", text)


def wait_in_banner(text: str) -> str | None:
    spins = [int(count) for count in re.findall(r"GOMP_SPINCOUNT = '([0-9]+)'", text)]
    if not spins:
        return None
    return "sleep" if not max(spins) else "spin" if min(spins) >= _SPINS_FOR_EVER else "default"


def wait(banner: str) -> dict[str, str | None]:
    """What each pool does when idle. ``banner`` is what the process has printed so far."""
    found = {}
    for pool in registry.native_pools():
        value = probe.wait(pool.controller.dynlib)
        if value or pool.knob == "openmp":
            found[pool.library] = value or wait_in_banner(banner)
    return found
