"""The knob ``huge_pages``."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from ..._machine import procfs
from ..._runtimes.reading import Reading
from ..knob import Candidates, SearchContext, Switch

_PROBE_BYTES = 64 << 20


def _are_used() -> bool | None:
    """Whether the kernel is asked for huge pages under a large tensor, and offers them."""
    torch = sys.modules.get("torch")
    mode = procfs.read("/sys/kernel/mm/transparent_hugepage/enabled")
    if torch is None or not mode:
        return None
    tensor = torch.empty(_PROBE_BYTES, dtype=torch.uint8, device="cpu")
    address = tensor.data_ptr() + _PROBE_BYTES // 2
    inside = False
    for line in procfs.read("/proc/self/smaps").splitlines():
        if not line[0].isupper():
            start, end = line.partition(" ")[0].split("-")
            inside = int(start, 16) <= address < int(end, 16)
        elif inside and line.startswith("VmFlags:"):
            return "[never]" not in mode and "hg" in line.split()
    return None


class HugePages(Switch):
    """The knob that makes torch ask the kernel for huge pages under each large tensor."""

    name = "huge_pages"
    kind = "start-up"
    help = "Transparent huge pages for torch's tensors"
    likely = True
    variable_names = r"THP_MEM_\w+"

    def candidates(self, situation: SearchContext) -> Candidates:
        has_torch = any(pool.library == "torch" for pool in situation.pools)
        is_offered = situation.machine.huge_pages in ("madvise", "always")
        return super().candidates(situation) if has_torch and is_offered else Candidates()

    def variables(self, value: bool, environ: Mapping[str, str]) -> dict[str, str]:
        return {"THP_MEM_ALLOC_ENABLE": str(int(value))}

    def read_back(self) -> list[Reading]:
        return [Reading("torch", self.name, _are_used())]
