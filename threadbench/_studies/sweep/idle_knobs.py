"""Which of the thread knobs that a sweep names can change nothing for a workload, and why."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from threadbench._runtimes.reading import PoolInfo
from threadbench._settings.catalogue import KNOBS, POOL_KNOBS
from threadbench._workloads.jobs import JobInfo


class StockUse(NamedTuple):
    """Which thread pools a job loaded and used when it ran with stock settings."""

    pools: Sequence[PoolInfo]
    idle: Collection[str]  # the names of pools that did no work, even at the sweep's largest point
    uses_inter_op: bool
    sees_every_pool: bool  # a command may have threads of a kind that is not known


def why_idle(knob: str, info: JobInfo, use: StockUse) -> str | None:
    """Return the reason that a knob can change nothing for a job, or None if it may act."""
    own = [each.library for each in use.pools if each.knob == knob]
    if knob == "inter_op":
        has_torch = any(each.library == "torch" for each in use.pools)
        is_unused = has_torch and use.sees_every_pool and not use.uses_inter_op
        return "eager torch never uses that pool, and nothing is forked" if is_unused else None
    if knob not in POOL_KNOBS:
        return None
    if knob in info.unused:
        return "all the work runs on torch's threads, which intra_op sets"
    if own and all(name in use.idle for name in own):
        return f"the threads of {' and '.join(own)} did no work"
    if not own and use.sees_every_pool and KNOBS[knob].kind == "live":
        return "the workload loads no library that it sets"
    return None
