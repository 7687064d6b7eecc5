"""The knobs that split a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._errors import Unsupported
from ..knob import EVERY_POOL, Candidates, Count, SearchContext, ladder

if TYPE_CHECKING:
    from ..._machine.identity import Machine

_NEEDS = "that needs independent_samples=True, and no batch norm in training"
_LARGEST_BATCH = 512  # taken for a workload that does not say


class Workers(Count):
    """The knob that splits a batch into parts that run at once, on separate threads."""

    name = "workers"
    kind = "workload"
    help = "Threads that split the batch among them"
    needs = _NEEDS
    divides = "intra_op"
    at_most = "micro_batch"

    def guesses(self, machine: Machine) -> list[dict[str, Any]]:
        cores = machine.usable_cores
        teams = {EVERY_POOL: cores // 8, self.name: cores // 8, self.divides: 4}
        return [{self.name: cores, self.divides: None}, *([teams] if cores > 8 else [])]

    def candidates(self, situation: SearchContext) -> Candidates:
        budget = situation.machine.cpu_budget
        return Candidates.counts(ladder(min(budget, situation.batch or budget)), 1)

    def took_effect(self, asked: int, read: int) -> bool:
        if read != asked:
            raise Unsupported(f"workers={asked} needs {asked} samples at a time or more")
        return True


class MicroBatch(Count):
    """The knob that splits a batch into parts that run one after another."""

    name = "micro_batch"
    kind = "workload"
    help = "Samples processed at a time"
    needs = _NEEDS
    most = 2**31
    frugal = (8, 1)

    def guesses(self, machine: Machine) -> list[dict[str, Any]]:
        return [{self.name: max(4, machine.usable_cores)}]

    def candidates(self, situation: SearchContext) -> Candidates:
        batch = situation.batch or _LARGEST_BATCH
        return Candidates.counts((2**power for power in range(9) if 2**power < batch), batch)

    def took_effect(self, asked: int, read: int) -> bool:
        return read <= asked
