"""The Runner for commands."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from threadbench._isolation.view import Views
from threadbench._launch import inside, launch
from threadbench._launch.inside import Report
from threadbench._launch.placeholders import filled
from threadbench._machine import memory
from threadbench._machine.budget import allowed_cpus
from threadbench._machine.identity import Gpu
from threadbench._measure import open_files
from threadbench._measure.command import instances, reports
from threadbench._measure.command.listening import ListeningCheck
from threadbench._measure.command.run import CommandRun
from threadbench._measure.messages import CommandFacts, Measurement, OutputMismatch, Task, Turn
from threadbench._measure.runner import Runner
from threadbench._measure.verify import own_code, verified
from threadbench._measure.watchdog import Deadlines, Limits
from threadbench._records.schema import Metric
from threadbench._runtimes.catalogue import RUNTIMES
from threadbench._runtimes.injection import SURVEY_VARIABLE, with_injection
from threadbench._runtimes.openmp import SHOW_BANNER
from threadbench._runtimes.reading import PoolInfo, Reading
from threadbench._runtimes.runtime import Sizing
from threadbench._secrets import is_in_secret_place, revealed
from threadbench._settings.catalogue import MODEL_KNOBS
from threadbench._settings.settings import Settings, copies, values
from threadbench._settings.values import Params
from threadbench._workloads.command import Command
from threadbench._workloads.jobs import PLAIN_PHASE, JobInfo
from threadbench._workloads.readout import UnreadableOutput
from threadbench._workloads.service import Service
from threadbench._workloads.signature import Parameter, Signature
from threadbench._workloads.target import Target
from threadbench.kernels._native import library

# Packages to watch during a run, since their workers and sessions may be gone by its end.
_SURVEYED = [each.package for each in RUNTIMES if each.is_outer or each.sizing is Sizing.PER_OBJECT]
_ATTEMPTS = 3  # a run is repeated if threadbench was suspended during it


class CommandRunner(Runner):
    """Runs a command. Each call is one whole run, with the settings in its environment."""

    is_resident = False
    alive = True

    def __init__(self, command: Command, deadlines: Deadlines, views: Views | None = None) -> None:
        self._views = views
        self._command = command
        self._deadlines = deadlines
        self._pools: list[PoolInfo] | None = None  # known after the first run
        self._idle: set[str] = set()
        self._inter_op: int | None = None
        self._units: dict[str, str] = {}  # see Readout.read

    def begin(self) -> None:
        """Do nothing: no process waits between runs, so there is none to start or empty."""

    release = begin

    def close(self) -> None:
        """Do nothing: each run has ended by the time that it is measured."""

    def select(self, target: Target) -> None:
        """Do nothing: a command's runner only ever has one target."""

    def signature(self) -> Signature:
        command = self._command
        secret = {name: is_in_secret_place(name, command.argv) for name in command.placeholders}
        return Signature({name: Parameter(is_secret=each) for name, each in secret.items()})

    def jobs(self, params: Params) -> dict[str, JobInfo]:
        """Return the command's one job, which takes every model knob except ``precision``.

        Only ``tune`` checks a program's outputs, so only ``tune`` may change the precision.
        """
        named = tuple(name for name in MODEL_KNOBS if name != "precision")
        return {PLAIN_PHASE: JobInfo((PLAIN_PHASE,), takes=named)}

    def pools(self) -> list[PoolInfo]:
        return self._pools or []

    def idle_pools(self) -> set[str]:
        return self._idle

    def inter_op(self) -> int | None:
        return self._inter_op

    def gpus(self) -> tuple[Gpu, ...]:
        return ()

    def private_bytes(self) -> int:
        return 0

    def _environment(self, settings: Settings, environ: dict[str, str]) -> dict[str, str]:
        checkout = self._command.checkout
        environ = with_injection(checkout.environment(environ) if checkout else environ)
        environ |= library.whereabouts()
        environ |= SHOW_BANNER if settings.wait else {}
        environ |= {SURVEY_VARIABLE: " ".join(_SURVEYED)} if self._pools is None else {}
        asked = [*values(settings), inside.ORIGINS] if checkout else values(settings)
        return environ | {inside.ASKED_VARIABLE: " ".join(asked)}

    def _runs_of(self, task: Task, has_steps: bool) -> Iterator[CommandRun]:
        checkout = self._command.checkout
        open_files.require(copies(task.settings))
        for start in launch.starts(task.settings, [pool.library for pool in self.pools()]):
            yield CommandRun(
                filled(self._command.argv, revealed(task.params)),
                self._environment(task.settings, start.environ),
                start.cpus or allowed_cpus(),
                checkout.folder if checkout else None,
                has_steps,
                looks=self._pools is None,
                views=self._views,
                is_server=isinstance(self._command, Service),
            )

    def run_of(self, task: Task, has_steps: bool) -> CommandRun:
        """Return a run of the command for a task, not yet started.

        With ``has_steps``, a torch program logs its steps and obeys each ``StepCommand``.
        """
        return next(self._runs_of(task, has_steps))

    def limits(self, turn: Turn, expected: float = 0.0) -> Limits:
        limits = self._deadlines.limits(expected or None)  # a program may rightly wait for long
        return replace(limits, most_bytes=turn.most_bytes, cut_off=turn.cut_off or math.inf)

    def measure(self, task: Task, turn: Turn, expected: float = 0.0) -> Measurement:
        limits = self.limits(turn, expected)
        for _ in range(_ATTEMPTS):
            with contextlib.ExitStack() as stack:
                runs = [*map(stack.enter_context, self._runs_of(task, turn.has_steps))]
                if task.settings.instances:
                    instances.go(runs, turn.order, limits)
                else:
                    may_be_server = self._pools is None and limits.seconds == math.inf
                    check = ListeningCheck(runs[0]) if may_be_server else None
                    runs[0].go(turn.order, limits, check)
                measurements = [self.measurement(run, task.settings) for run in runs]
            if not any(run.was_paused for run in runs):
                break
        return instances.merged(measurements) if task.settings.instances else measurements[0]

    def _read(self, output: str, is_load: bool = False) -> dict[str, Metric]:
        try:
            return self._command.readout.read(output, self._units, is_load)
        except UnreadableOutput as error:
            raise OutputMismatch(str(error)) from None

    def _readings(self, run: CommandRun, said: list[Report], settings: Settings) -> list[Reading]:
        """Return the knob values that a run read back. The first run also records its pools."""
        if self._pools is None:
            self._pools = reports.pools(said, run.mapped)
            self._idle = reports.idle(said, self._pools, run.thread_owners.working())
            self._inter_op = next((report.inter_op for report in said if report.inter_op), None)
        observed = reports.readings(said, run.steps.readings(), values(settings))
        if checkout := self._command.checkout:
            observed.append(
                own_code(checkout, [each for report in said for each in report.origins])
            )
        if settings.instances:
            observed.append(Reading("process", "instances", settings.instances))
        return observed

    def measurement(self, run: CommandRun, settings: Settings) -> Measurement:
        """Return the measurement of a run so far, after checking that ``settings`` took effect."""
        said = run.reports()
        observed = self._readings(run, said, settings)
        usage = run.usage
        # The kernel's figure starts from the size of the process that spawned the command.
        own = memory.peak_of(usage) if usage else 0
        own = own if own > memory.lifetime_peak() else 0
        printed = run.printed()
        stderr = run.stderr()
        output = f"{printed}\n{stderr}" if stderr else printed
        return Measurement(
            {PLAIN_PHASE: [run.seconds(said)]},
            list(filter(None, [run.cpu_seconds()])),
            max(run.peak_bytes, own, *(report.peak_bytes for report in said)),
            verified(settings, observed, tuple(run.cpus)),
            output=output,
            metrics=self._read(output) if usage else {},
            command=CommandFacts(printed, run.steps, has_ended=usage is not None),
            resident=run.resident,
        )
