"""The knobs that run several processes at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..knob import EVERY_POOL, Candidates, Count, SearchContext, ladder

if TYPE_CHECKING:
    from ..._machine.identity import Machine


class Copies(Count):
    """The base class of the knobs that count processes, which threadbench starts."""

    kind = "scaling"

    def candidates(self, situation: SearchContext) -> Candidates:
        budget = situation.machine.cpu_budget
        return Candidates.counts((n for n in ladder(budget) if budget % n <= budget // 8), 1)

    def advice(self, value: int) -> str:
        return f"start {value} processes, each inside `with tb.share({value}, index)`"


class Instances(Copies):
    """The knob for the number of independent copies of a program that run at once."""

    name = "instances"
    help = "Pinned copies that share the CPUs and run at once"
    needs = "its backend runs as one process"
    excludes = ("affinity",)

    def guesses(self, machine: Machine) -> list[dict[str, Any]]:
        cores = machine.usable_cores
        counts = (cores, cores // 4, machine.numa_nodes)
        return [
            {self.name: count, EVERY_POOL: None, "intra_op": None} for count in counts if count > 1
        ]

    def prevents_crowding(self, value: int | None) -> bool:
        return (value or 1) > 1  # a copy's share caps its pools


class Ranks(Copies):
    """The knob for the number of data-parallel processes, which average their gradients."""

    name = "ranks"
    help = "Processes of a data-parallel training, on each node"
    needs = "that needs the step of a tb.Model with a loss"


class Nodes(Ranks):
    """The knob for the number of machines, each of which runs ``ranks`` processes."""

    name = "nodes"
    help = "Slurm nodes that those processes run on"
