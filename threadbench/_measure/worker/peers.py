"""Inside a worker: keeping in step with the other copies that run beside it."""

from __future__ import annotations

import mmap
import os
import time
from collections.abc import Callable

from threadbench._errors import Unsupported
from threadbench._measure.messages import ReplicaInfo
from threadbench._runtimes.reading import Reading

SLOT_BYTES = 16
_POLL_SECONDS = 0.001


class Peers:
    """A worker's link to the copies that run beside it. This base class is for a lone worker."""

    def agreed(self, number: int) -> int:
        """Wait for all the copies, and return the largest of their numbers."""
        return number

    def in_step(self, number: int) -> int:
        """Return ``agreed(number)`` if the copies must make the same calls, or else ``number``."""
        return number

    def linger(self, call: Callable[[], object]) -> None:
        """Repeat ``call`` until every copy has finished timing, to keep the machine's load even."""

    def device(self, name: str) -> str:
        return name

    def observe(self) -> list[Reading]:
        return []


class InstancePeers(Peers):
    """Synchronises independent copies, so that they start and stop their turns together.

    At each barrier, a copy writes the barrier's count and its own number into a shared file.
    """

    def __init__(self, member: ReplicaInfo) -> None:
        with open(member.meeting, "r+b") as file:
            self._words = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self._member = member
        self._meetings = 0

    def _meet(self, number: int, meanwhile: Callable[[], object]) -> int:
        self._meetings += 1
        # Two sets of slots, since a quick copy may be at the next meeting while this one is read.
        slots = self._words[self._meetings % 2 :: 2]
        slots[self._member.rank] = self._meetings << 32 | number
        while min(slots) >> 32 < self._meetings:
            meanwhile()
        return max(slots) & 0xFFFFFFFF

    def agreed(self, number: int) -> int:
        return self._meet(number, lambda: time.sleep(_POLL_SECONDS))

    def linger(self, call: Callable[[], object]) -> None:
        self._meet(0, call)

    def observe(self) -> list[Reading]:
        return [Reading("process", "instances", sum(map(bool, self._words[1::2])))]


class RankPeers(Peers):
    """Synchronises the ranks of one data-parallel training through torch.distributed."""

    def __init__(self, member: ReplicaInfo) -> None:
        from torch import distributed

        if member.count == member.beside:  # then nothing need listen on the network
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if os.path.isdir("/sys") else "lo0")
        distributed.init_process_group(
            "gloo", member.meeting, world_size=member.count, rank=member.rank
        )
        self._member = member

    def agreed(self, number: int) -> int:
        import torch

        held = torch.tensor(number)
        torch.distributed.all_reduce(held, torch.distributed.ReduceOp.MAX)
        return int(held)

    def in_step(self, number: int) -> int:
        return self.agreed(number)

    def device(self, name: str) -> str:
        import torch

        if name == "cpu":
            return name
        first = torch.device(name).index or 0
        if (needed := first + self._member.beside) > torch.cuda.device_count():
            raise Unsupported(
                f"that needs {needed} GPUs, and torch sees {torch.cuda.device_count()}"
            )
        torch.cuda.set_device(first + self._member.index)
        return f"cuda:{first + self._member.index}"

    def observe(self) -> list[Reading]:
        from torch import distributed

        nodes = self._member.count // self._member.beside
        ranks = Reading("torch.distributed", "ranks", distributed.get_world_size() // nodes)
        return [ranks, Reading("slurm", "nodes", nodes)] if self._member.host else [ranks]
