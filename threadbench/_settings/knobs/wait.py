"""The knob ``wait``."""

from __future__ import annotations

from collections.abc import Mapping

from ..._runtimes import registry
from ..._runtimes.catalogue import RUNTIMES, runtime_of
from ..._runtimes.reading import Reading
from ..knob import Candidates, Knob, Situation


class Wait(Knob):
    """Each runtime has its own variables for it, and its own way of telling."""

    name = "wait"
    kind = "start-up"
    help = "What idle pool threads do"
    choices = ("spin", "sleep")

    def candidates(self, situation: Situation) -> Candidates:
        can_spin = any(runtime_of(pool.library).spins({}) for pool in situation.pools)
        return Candidates.beside_stock("sleep", "spin") if can_spin else Candidates()

    def variables(self, value: str, environ: Mapping[str, str]) -> dict[str, str]:
        each = (runtime.idle_variables.get(value, {}) for runtime in RUNTIMES)
        return {name: text for variables in each for name, text in variables.items()}

    def read_back(self) -> list[Reading]:
        registry.refresh()
        return [reading for pool in registry.every_pool for reading in pool.idle()]
