"""Copies of a command that run at once, and count as one."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent import futures
from dataclasses import replace
from statistics import median

from threadbench._launch.orders import StepCommand
from threadbench._machine import numa
from threadbench._measure.command.run import CommandRun
from threadbench._measure.messages import Measurement
from threadbench._measure.watchdog import Limits
from threadbench._workloads.jobs import PLAIN_PHASE

_POLL_SECONDS = 0.05


def go(runs: Sequence[CommandRun], order: StepCommand | None, limits: Limits) -> None:
    """Run the copies of a command at once. If one fails, the others are stopped."""

    def one(run: CommandRun) -> None:
        numa.prefer_node_of(run.cpus)
        run.go(order, limits)

    # A thread each, since a thread keeps its preference for a node.
    threads = [futures.ThreadPoolExecutor(1) for _ in runs]
    going = [thread.submit(one, run) for thread, run in zip(threads, runs, strict=True)]
    try:
        for ended in futures.as_completed(going):
            ended.result()
    finally:
        while futures.wait(going, _POLL_SECONDS).not_done:
            for run in runs:
                run.interrupt()
        for thread in threads:
            thread.shutdown()


def merged(measurements: Sequence[Measurement]) -> Measurement:
    """Combine the measurements of copies that ran at once.

    The last copy to end has had the machine to itself for a while, so its time sets the rate.
    """
    seconds = [each.samples[PLAIN_PHASE][0] for each in measurements]
    return replace(
        measurements[0],
        samples={PLAIN_PHASE: [median(seconds)]},
        rates={PLAIN_PHASE: [len(seconds) / max(seconds)]},
        peak_bytes=sum(each.peak_bytes for each in measurements),
    )
