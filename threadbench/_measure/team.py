"""Copies of a worker that answer as one: independent instances, or ranks of one training."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from msgspec import structs

from threadbench._measure import slurm
from threadbench._measure.company import SLOT_BYTES
from threadbench._measure.messages import Block, Died, Launch, Seat, Trouble
from threadbench._measure.process import Worker
from threadbench._measure.watch import Limits
from threadbench._runtimes.observe import reading
from threadbench._settings.settings import copies
from threadbench._workloads.target import Target

_GRACE_SECONDS = 1.5  # for the copy that caused a failure to be heard, among those that saw it


def _merged(blocks: Sequence[Block]) -> Block:
    first = blocks[0]
    samples = {
        phase: [s for block in blocks for s in block.samples[phase]] for phase in first.samples
    }
    if all(len(own) == 1 for block in blocks for own in block.samples.values()):
        # A turn that is one sample stays one.
        samples = {phase: [median(own)] for phase, own in samples.items()}
    rates = {p: [sum(1 / median(block.samples[p]) for block in blocks)] for p in first.samples}
    totals = {
        name: structs.replace(metric, value=sum(block.metrics[name].value for block in blocks))
        for name, metric in first.metrics.items()
        if metric.better == "higher"
    }
    return replace(
        first,
        samples=samples,
        rates=rates,
        metrics=first.metrics | totals,
        peak_bytes=sum(block.peak_bytes for block in blocks),
        carried_bytes=sum(block.carried_bytes for block in blocks),
    )


class Team:
    def __init__(self, target: Target, launch: Launch) -> None:
        self.target, count, nodes = target, copies(launch.startup), launch.startup.nodes
        self._hosts: Sequence[str | None] = slurm.hosts()[:nodes] if nodes else [None]
        beside = count // (nodes or 1)
        # Other nodes do not see this one's temporary folder.
        self._folder = tempfile.TemporaryDirectory(
            prefix=".threadbench-", dir=Path.cwd() if nodes else None
        )
        meeting = Path(self._folder.name, "meeting")
        if not launch.startup.ranks:
            meeting.write_bytes(bytes(SLOT_BYTES * count))
        self._word = "rank" if launch.startup.ranks else "instance"
        place = f"file://{meeting}" if launch.startup.ranks else str(meeting)
        hosts = [host for host in self._hosts for _ in range(beside)]
        self._members = [
            Worker(target, replace(launch, seat=Seat(rank, count, beside, place, host)))
            for rank, host in enumerate(hosts)
        ]

    @property
    def alive(self) -> bool:
        return all(each.alive for each in self._members)

    def _all(self, call: Callable[[Worker], Any]) -> list[Any]:
        """Each member's answer. If one fails, the others are killed: they would wait for it."""
        errors: list[tuple[int, Exception]] = []  # in the order that they came

        def answer(at: int) -> Any:
            try:
                return call(self._members[at])
            except Exception as error:
                errors.append((at, error))
                raise

        with futures.ThreadPoolExecutor(len(self._members)) as pool:
            asked = [pool.submit(answer, at) for at in range(len(self._members))]
            try:
                if futures.wait(asked, return_when=futures.FIRST_EXCEPTION).not_done:
                    futures.wait(asked, _GRACE_SECONDS)
                if not errors:
                    return [each.result() for each in asked]
                # The others only lost their peer. They may notice a death before we do.
                at, error = next((e for e in errors if isinstance(e[1], Died)), errors[0])
                if type(error) in (Trouble, Died) and error.args[0] == "failed":
                    raise Trouble("failed", f"{self._word} {at}: {error}")
                raise error
            except BaseException:
                for each in self._members:
                    each.interrupt()
                futures.wait(asked)
                self.close()
                raise

    def begin(self) -> None:
        for each in self._members:
            each.begin()

    def start(self, limits: Limits) -> None:
        self._all(lambda each: each.start(limits))

    def ask(self, method: str, *arguments: Any, limits: Limits) -> Any:
        answers = self._all(lambda each: each.ask(method, *arguments, limits=limits))
        if not isinstance(answers[0], Block):
            return answers[0]
        block = _merged(answers)
        if not all(self._hosts):
            return block
        hosts = reading("slurm", "hosts", list(self._hosts))
        return replace(block, observed=[*block.observed, hosts])

    def private_bytes(self) -> int:
        return sum(each.private_bytes() for each in self._members)

    def close(self) -> None:
        for each in self._members:
            each.close()
        self._folder.cleanup()
