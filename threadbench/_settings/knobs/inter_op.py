"""The knob ``inter_op``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._runtimes.imports import when_imported
from ..._runtimes.reading import Reading
from ..._runtimes.torch import fix_inter_op, inter_op_threads
from ..knob import Candidates, Count, SearchContext

if TYPE_CHECKING:
    from ..._machine.identity import Machine


def inter_op_line(threads: int) -> str:
    return f"torch.set_num_interop_threads({threads})"


class InterOp(Count):
    """The knob for the number of inter-op threads.

    torch has no variable for it, and each backend takes it in its own way.
    """

    name = "inter_op"
    kind = "start-up"
    help = "Threads that run a graph's branches side by side"
    is_injected = True
    is_current = True
    is_minor = True  # its pool serves only the forked part of a program
    requires = ("execution",)

    def guesses(self, machine: Machine) -> list[dict[str, Any]]:
        return [{"intra_op": 1, self.name: machine.usable_cores, "execution": "parallel"}]

    def candidates(self, situation: SearchContext) -> Candidates:
        if not situation.inter_op:
            return Candidates()
        budget = situation.machine.cpu_budget
        return Candidates.counts((1, max(1, budget // 2), budget), situation.inter_op)

    def start(self, value: int) -> None:
        when_imported("torch", lambda torch: fix_inter_op(torch, value))

    def read_back(self) -> list[Reading]:
        threads = inter_op_threads()
        return [] if threads is None else [Reading("torch", self.name, threads)]

    def advice(self, value: int) -> str:
        return f"call `{inter_op_line(value)}` once, before any torch work"
