"""The Runner for services."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Hashable
from dataclasses import replace

from threadbench._errors import InputError
from threadbench._isolation.view import Views
from threadbench._launch import placeholders
from threadbench._launch.agent_messages import AgentReply, AgentRequest
from threadbench._machine.budget import allowed_cpus, cpu_budget
from threadbench._measure.command.run import CommandRun
from threadbench._measure.command.runner import CommandRunner
from threadbench._measure.messages import (
    CutOff,
    MeasureError,
    Measurement,
    ServiceFacts,
    Task,
    Turn,
)
from threadbench._measure.service.server import Server, answers
from threadbench._measure.verify import verified
from threadbench._measure.watchdog import Deadlines, Limits, Watchdog
from threadbench._records.schema import LOAD_CPUS, Metric
from threadbench._runtimes.reading import Reading
from threadbench._secrets import revealed
from threadbench._settings.catalogue import MODEL_KNOBS
from threadbench._settings.settings import values
from threadbench._settings.values import Value
from threadbench._workloads.jobs import PLAIN_PHASE
from threadbench._workloads.service import Service

# A warm-up lasts this long, or a quarter of the load's time if that is longer.
_WARM_UP_SECONDS = 2.0
_STARTING_IDLE_SECONDS = 0.6
_DRAINING_IDLE_SECONDS = 0.2
# A load competes if it uses this share of the service's CPUs, while the two keep them this busy.
_COMPETING_SHARE = 0.01
_BUSY_SHARE = 0.7


class ServiceRunner(CommandRunner):
    """Runs a service's load against a warm server.

    There is one server at a time, since it holds a port. A turn that ``keeps_server`` may reuse the
    last turn's server, and change its live knobs. Any other turn starts a server just as ``exec``
    would, and stops it afterwards.
    """

    def __init__(self, service: Service, deadlines: Deadlines, views: Views | None = None) -> None:
        super().__init__(service, deadlines, views)
        self._service = service
        self._closing = contextlib.ExitStack()
        self._server: Server | None = None
        self._started_as: Hashable = None
        self._live: dict[str, Value] | None = None  # the knobs that were set in the running server
        self._can_switch = False  # the server calls torch models, through which knobs can change
        self._load_seconds = 0.0  # of the load's first run

    def close(self) -> None:
        self._server = self._started_as = self._live = None
        self._closing.close()

    def _live_knobs(self, task: Task) -> dict[str, Value]:
        names = (*MODEL_KNOBS, "intra_op") if self._can_switch else ()
        return {name: value for name, value in values(task.settings).items() if name in names}

    def _at_start(self, task: Task) -> Task:
        return replace(
            task, settings=replace(task.settings, **dict.fromkeys(self._live_knobs(task)))
        )

    def start_key(self, task: Task) -> Hashable:
        """Return a key for how a task's server starts. Tasks with equal keys can share a server."""
        argv = placeholders.filled(self._service.argv, task.params)
        return tuple(argv), self._at_start(task).settings

    def serves(self, task: Task) -> bool:
        return self._started_as == self.start_key(task)

    def _start(self, task: Task, limits: Limits) -> Server:
        self.close()
        address = self._service.ready
        if address and answers(address):
            raise InputError(
                f"another program already answers at {address.removeprefix('tcp://')}:"
                " stop it, or give the service another port"
            )
        self._server = server = Server(self._closing.enter_context(self.run_of(task, False)))
        server.wait_until_ready(address, limits)
        server.settle(limits, _STARTING_IDLE_SECONDS)
        return server

    def _run_load(self, server: Server, task: Task, limits: Limits) -> Measurement:
        """Run the load once, and measure its time and output and the server's memory and CPU."""
        watch = Watchdog(server.group, replace(limits, seconds=math.inf, cut_off=math.inf))
        argv = self._service.load_argv(revealed(task.params))
        load_cpus: set[int] = set()
        with CommandRun(argv, os.environ, allowed_cpus(), None, False, False, self._views) as load:

            def look() -> None:
                server.check_running()
                watch.check()
                load_cpus.update(load.start().busiest_cpus() if not load_cpus else ())

            before = server.group.usage(fresh=True)[1]
            try:
                load.go(None, replace(limits, most_bytes=math.inf), look)
            except CutOff:
                raise
            except MeasureError as error:
                server.check_running()
                reason = error.reason.replace("the command", "the load", 1)
                raise MeasureError(error.status, reason) from None
            watch.check()
            seconds = load.seconds([])
            used = max(1e-6, server.group.usage(fresh=True)[1] - before)
            load_used = (load.cpu_seconds() or 0.0) / seconds
            output = "\n".join(filter(None, [load.printed(), load.stderr()]))
        own_cpus = server.group.busiest_cpus()
        cpus = min(cpu_budget().count, len(own_cpus))
        competes = (
            load_cpus & own_cpus
            and load_used > _COMPETING_SHARE * cpus
            and load_used + used / seconds > _BUSY_SHARE * cpus
        )
        return Measurement(
            {PLAIN_PHASE: [seconds]},
            [used],
            watch.peak_bytes,
            [],
            output=output,
            metrics={LOAD_CPUS: Metric(load_used, "CPUs", "lower")} if competes else {},
            resident=watch.resident,
        )

    def _warm_up(self, server: Server, task: Task, limits: Limits) -> None:
        """Warm the server up with the load.

        The first warm-up runs the whole load, and later ones are stopped early.
        """
        seconds = max(_WARM_UP_SECONDS, self._load_seconds / 4) if self._load_seconds else math.inf
        with contextlib.suppress(CutOff):
            whole = self._run_load(server, task, replace(limits, cut_off=seconds))
            self._read(whole.output, is_load=True)  # a wrong pattern is refused at once
            self._load_seconds = self._load_seconds or whole.call_seconds
        server.settle(limits, _DRAINING_IDLE_SECONDS)

    def _server_for(self, task: Task, turn: Turn, limits: Limits) -> Server:
        if not turn.keeps_server:
            return self._start(task, limits)
        if self._server and self.serves(task):
            return self._server
        server = self._start(self._at_start(task), limits)
        self._started_as = self.start_key(task)
        return server

    def _prepare(self, server: Server, task: Task, turn: Turn, limits: Limits) -> list[AgentReply]:
        """Set a task's live knobs and warm the server up, unless it already has those knobs.

        The first warm-up also surveys the server's models, and the replies to that are returned.
        """
        live = self._live_knobs(task) if turn.keeps_server else {}
        if live == self._live and not turn.checks:
            return []
        surveys = turn.keeps_server and self._pools is None
        if surveys or (turn.keeps_server and self._can_switch):
            server.ask(AgentRequest(live, surveys, turn.checks, reports=False), limits)
        self._warm_up(server, task, limits)
        self._live = live
        if not surveys:
            return []
        surveyed = server.ask(AgentRequest(reports=False), limits)
        server.ask(AgentRequest(knobs={}, reports=False), limits)  # a survey slows every operator
        self._can_switch = bool(surveyed)
        return surveyed

    def _measure(self, task: Task, turn: Turn, limits: Limits) -> Measurement:
        patient = replace(limits, cut_off=math.inf)
        started = time.monotonic()
        server = self._server_for(task, turn, patient)
        start_seconds = time.monotonic() - started
        surveyed = self._prepare(server, task, turn, patient)
        logged = len(server.run.stderr()), len(server.run.printed())
        measured = self._run_load(server, task, limits)
        replies = server.ask(AgentRequest(), patient)
        observed = self._readings(server.run, server.run.reports(), task.settings)
        if "intra_op" in (self._live or ()):
            observed = [each for each in observed if each.knob != "intra_op"]
            observed += [Reading("torch", "intra_op", each.threads) for each in replies]
        facts = ServiceFacts(
            server.run.stderr()[logged[0] :] + server.run.printed()[logged[1] :],
            start_seconds,
            {knob: tuple(own) for each in surveyed for knob, own in each.offered.items()},
            [errors for each in replies for errors in each.errors],
        )
        return replace(
            measured,
            observed=verified(task.settings, observed, tuple(server.run.cpus)),
            metrics=measured.metrics | self._read(measured.output, is_load=True),
            service=facts,
        )

    def measure(self, task: Task, turn: Turn, expected: float = 0.0) -> Measurement:
        if task.settings.instances:
            raise InputError("a service has one port, so vary its own {workers} and not instances")
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            measurement = self._measure(task, turn, self.limits(turn, self._load_seconds))
            if turn.keeps_server:
                stack.pop_all()
        return measurement
