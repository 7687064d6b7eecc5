"""Copies of a worker that answer as one: independent instances, or ranks of one training."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from msgspec import structs

from threadbench._isolation.scratch import scratch_folder
from threadbench._measure.messages import Launch, MeasureError, Measurement, ReplicaInfo, WorkerDied
from threadbench._measure.watchdog import Limits
from threadbench._measure.worker import srun
from threadbench._measure.worker.peers import SLOT_BYTES
from threadbench._measure.worker.process import Worker
from threadbench._runtimes.reading import Reading
from threadbench._settings.settings import copies
from threadbench._workloads.target import Target

# After a copy fails, the time to wait for the error of the copy that caused it.
_GRACE_SECONDS = 1.5


def _merged(measurements: Sequence[Measurement]) -> Measurement:
    first = measurements[0]
    samples = {
        phase: [s for measurement in measurements for s in measurement.samples[phase]]
        for phase in first.samples
    }
    if all(len(own) == 1 for measurement in measurements for own in measurement.samples.values()):
        # A turn that is one sample stays one.
        samples = {phase: [median(own)] for phase, own in samples.items()}
    rates = {
        p: [sum(1 / median(measurement.samples[p]) for measurement in measurements)]
        for p in first.samples
    }
    totals = {
        name: structs.replace(
            metric, value=sum(measurement.metrics[name].value for measurement in measurements)
        )
        for name, metric in first.metrics.items()
        if metric.better == "higher"
    }
    return replace(
        first,
        samples=samples,
        rates=rates,
        metrics=first.metrics | totals,
        peak_bytes=sum(measurement.peak_bytes for measurement in measurements),
        carried_bytes=sum(measurement.carried_bytes for measurement in measurements),
    )


class WorkerTeam:
    """Several workers that are asked at once, and answer as one."""

    def __init__(self, target: Target, launch: Launch) -> None:
        count = copies(launch.startup)
        nodes = launch.startup.nodes
        self._hosts: Sequence[str | None] = srun.hosts()[:nodes] if nodes else [None]
        beside = count // (nodes or 1)
        # Other nodes do not see this one's temporary folder.
        self._scratch = contextlib.ExitStack()
        folder = self._scratch.enter_context(scratch_folder(Path.cwd() if nodes else None))
        meeting = folder / "meeting"
        if not launch.startup.ranks:
            meeting.write_bytes(bytes(SLOT_BYTES * count))
        self._word = "rank" if launch.startup.ranks else "instance"
        place = f"file://{meeting}" if launch.startup.ranks else str(meeting)
        hosts = [host for host in self._hosts for _ in range(beside)]
        self._members = [
            Worker(target, replace(launch, member=ReplicaInfo(rank, count, beside, place, host)))
            for rank, host in enumerate(hosts)
        ]

    @property
    def alive(self) -> bool:
        return all(each.alive for each in self._members)

    def _all(self, call: Callable[[Worker], Any]) -> list[Any]:
        """Apply ``call`` to every worker at once, and return their answers.

        If one fails, the others are killed, since they would wait for it.
        """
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
                at, error = next((e for e in errors if isinstance(e[1], WorkerDied)), errors[0])
                if type(error) in (MeasureError, WorkerDied) and error.args[0] == "failed":
                    raise MeasureError("failed", f"{self._word} {at}: {error}")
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
        if not isinstance(answers[0], Measurement):
            return answers[0]
        measurement = _merged(answers)
        if not all(self._hosts):
            return measurement
        hosts = Reading("slurm", "hosts", list(self._hosts))
        return replace(measurement, observed=[*measurement.observed, hosts])

    def private_bytes(self) -> int:
        return sum(each.private_bytes() for each in self._members)

    def close(self) -> None:
        for each in self._members:
            each.close()
        self._scratch.close()
