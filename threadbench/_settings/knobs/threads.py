"""The knob that counts a runtime's threads."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ..._runtimes import registry
from ..._runtimes.catalogue import RUNTIMES
from ..._runtimes.reading import Reading
from ..._runtimes.runtime import Runtime, Sizing
from ..knob import Candidates, Count, SearchContext, ladder


class ThreadCount(Count):
    """A knob for a thread count, built from the runtime that declares it.

    It sizes the pools of every runtime that names this knob.
    """

    is_current = False  # ``current`` reads the pools directly

    def __init__(self, runtime: Runtime) -> None:
        self.name = runtime.knob
        self.help = runtime.knob_help
        self.kind = "live" if runtime.sizing is Sizing.LIVE else "start-up"
        self._runtime = runtime

    def candidates(self, situation: SearchContext) -> Candidates:
        pools = [each for each in situation.pools if each.knob == self.name]
        if all(each.library in situation.idle for each in pools):
            return Candidates()
        machine = situation.machine
        cores = machine.usable_cores
        landmarks = cores, cores // machine.numa_nodes, cores // (machine.sockets or 1)
        most = min(machine.cpu_budget, *(each.maximum or machine.cpu_budget for each in pools))
        return Candidates.counts(ladder(most, *landmarks), max(each.threads for each in pools))

    def variables(self, value: int, environ: Mapping[str, str]) -> dict[str, str]:
        return dict.fromkeys(self._runtime.count_variables, str(value))

    @property
    def is_injected(self) -> bool:
        return self._runtime.needs_code or not self._runtime.count_variables

    def needs_code(self, libraries: Collection[str]) -> bool:
        own = (each for each in RUNTIMES if each.has_knob(self.name) and each.needs_code)
        return self.is_injected or any(each.is_among(libraries) for each in own)

    def read_back(self) -> list[Reading]:
        pools = (each for each in registry.pools() if each.knob == self.name)
        return [reading for pool in pools for reading in pool.observe()]
