"""The options of a tune, and their checks."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from threadbench._errors import InputError
from threadbench._search import samplers
from threadbench._search.policy import POLICY
from threadbench._settings.ranges import size
from threadbench._settings.values import count
from threadbench._studies import axes
from threadbench._studies.benchmarks import one_device
from threadbench._studies.trials.accuracy import CHECK_RTOL, Tolerance
from threadbench._studies.trials.objective import Check, Objective
from threadbench._studies.trials.runner import Goal
from threadbench._studies.trials.step_window import MAX_STEPS
from threadbench._workloads.service import CommandOptions
from threadbench._workloads.target import Target

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

MAX_TRIALS = 500


@dataclass(frozen=True, kw_only=True)
class TuneOptions:
    """The options of a tune, besides its target and knobs. ``tune`` describes each one."""

    phase: str | None = None
    backend: str | None = None
    device: str | None = None
    objective: str = "time"
    for_command: CommandOptions = field(default_factory=CommandOptions)
    check: str | None = None
    rtol: float | None = None
    max_memory: int | str | None = None
    trials: int = POLICY.trials
    sampler: str | BaseSampler = samplers.DEFAULT
    steps: int | None = None

    @property
    def _check_rtol(self) -> float:
        return CHECK_RTOL if self.rtol is None else self.rtol

    def checked(self, is_command: bool) -> TuneOptions:
        """Return the options validated and normalised, with None for the CPU and eager torch."""
        device = one_device(self.device)
        if self.check is not None and not is_command:
            raise InputError("--check reads what a command prints: give one after --")
        if not 0 <= self._check_rtol < 1:
            raise InputError(f"--rtol {self.rtol} is not allowed: it must be from 0 to below 1")
        if is_command and device != "cpu":
            raise InputError("a command chooses its own device, so leave out --device")
        steps = None if self.steps is None else count("steps", self.steps, MAX_STEPS)
        if steps and not is_command:
            raise InputError("--steps is for the loop of a command: give one after --")
        if steps and (self.check, self.for_command, self.objective) != (
            None,
            CommandOptions(),
            "time",
        ):
            raise InputError(
                "--steps times the steps and stops the command there:"
                " leave out --check, --metric, --require, --load and --objective"
            )
        return replace(
            self,
            backend=axes.one_backend(self.backend),
            device=None if device == "cpu" else device,
            max_memory=size("max-memory", self.max_memory),
            trials=count("trials", self.trials, MAX_TRIALS),
            sampler=samplers.checked(self.sampler),
            steps=steps,
        )

    def goal(self, target: Target) -> Goal:
        return Goal(
            Objective.of(target, self.objective),
            None if self.check is None else Check(self.check, self._check_rtol),
            size("max-memory", self.max_memory) or math.inf,
            Tolerance.of(self.rtol),
        )

    def described(self, goal: Goal) -> dict[str, object]:
        """Return the options as a result's request records them.

        ``trials`` and ``sampler`` are left out, so that a run can be resumed with other values.
        """
        return {
            "phase": self.phase,
            "backend": self.backend,
            "objective": goal.objective.name,
            **self.for_command.described(),
            "higher_is_better": self.for_command.higher_is_better,
            "check": self.check,
            "rtol": float(self._check_rtol),
            "max_memory": self.max_memory,
            "steps": self.steps,
            "device": self.device,
        }
