"""The knob ``wait``."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from ..._runtimes import registry
from ..._runtimes.catalogue import RUNTIMES, runtime_of
from ..._runtimes.imports import when_imported
from ..._runtimes.reading import Reading
from ..knob import EVERY_POOL, Candidates, Knob, SearchContext

if TYPE_CHECKING:
    from ..._machine.identity import Machine

_SET_BY_CODE = [runtime for runtime in RUNTIMES if runtime.needs_code_to_wait]


class Wait(Knob):
    """The knob for whether idle pool threads spin or sleep.

    Each runtime has its own variables for it, and its own way to report it.
    """

    name = "wait"
    kind = "start-up"
    help = "What idle pool threads do"
    choices = ("spin", "sleep")

    def candidates(self, situation: SearchContext) -> Candidates:
        can_spin = any(runtime_of(pool.library).spins({}) for pool in situation.pools)
        return Candidates.beside_stock("sleep", "spin") if can_spin else Candidates()

    def guesses(self, machine: Machine) -> list[dict[str, Any]]:
        return [{self.name: "sleep", EVERY_POOL: machine.usable_cores}]

    def prevents_crowding(self, value: str | None) -> bool:
        return value == "sleep"

    def variables(self, value: str, environ: Mapping[str, str]) -> dict[str, str]:
        each = (runtime.idle_variables.get(value, {}) for runtime in RUNTIMES)
        return {name: text for variables in each for name, text in variables.items()}

    def needs_code(self, libraries: Collection[str]) -> bool:
        return any(runtime.is_among(libraries) for runtime in _SET_BY_CODE)

    def start(self, value: str) -> None:
        for runtime in _SET_BY_CODE:
            runtime.set_wait(value)
            when_imported(runtime.package, lambda _: registry.refresh(even_if_unchanged=True))

    def read_back(self) -> list[Reading]:
        registry.refresh()
        return [reading for pool in registry.every_pool for reading in pool.idle()]
