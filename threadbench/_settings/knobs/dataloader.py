"""The knob ``dataloader``."""

from __future__ import annotations

from ..._runtimes.dataloader import NAME, loaders
from ..._runtimes.imports import when_imported
from ..._runtimes.reading import Reading
from ..knob import Candidates, Count, SearchContext, ladder
from .model import NOT_REACHED


def loader_line(workers: int) -> str:
    return f"DataLoader(..., num_workers={workers})"


class DataLoader(Count):
    """The knob for a DataLoader's workers. It replaces the program's count, so no limit sets it."""

    name = NAME
    kind = "start-up"
    help = "Worker processes of each DataLoader that has any"
    is_injected = True

    def candidates(self, situation: SearchContext) -> Candidates:
        stock = next((each.threads for each in situation.pools if each.knob == NAME), None)
        if not stock or NAME in situation.idle:
            return Candidates()
        return Candidates.counts(ladder(situation.machine.cpu_budget), stock)

    def start(self, value: int) -> None:
        loaders.count = value
        when_imported("torch", loaders.install)

    def read_back(self) -> list[Reading]:
        return [Reading(NAME, NAME, loaders.workers or NOT_REACHED)]

    def advice(self, value: int) -> str:
        return f"write `{loader_line(value)}`, or run the program under `threadbench exec`"
