"""The options of a tune, and their checks."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from threadbench._errors import InputError
from threadbench._records.schema import Scalar
from threadbench._search import samplers
from threadbench._search.policy import POLICY
from threadbench._settings.ranges import size
from threadbench._settings.values import count
from threadbench._studies import axes
from threadbench._studies.benchmarks import one_device
from threadbench._studies.trials.accuracy import RTOL, Tolerance
from threadbench._studies.trials.objective import Check, Objective
from threadbench._studies.trials.runner import Goal
from threadbench._studies.trials.stretch import MAX_STEPS

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

MAX_TRIALS = 500


@dataclass(frozen=True, kw_only=True)
class TuneOptions:
    """What a tune is asked for, beside its target and knobs. ``tune`` describes each one."""

    phase: str | None = None
    backend: str | None = None
    device: str | None = None
    objective: str = "time"
    metric: str | None = None
    higher_is_better: bool = False
    check: str | None = None
    rtol: float = RTOL
    max_memory: int | str | None = None
    trials: int = POLICY.trials
    sampler: str | BaseSampler = samplers.DEFAULT
    steps: int | None = None

    def checked(self, is_command: bool) -> TuneOptions:
        """The options in their one spelling, in which the CPU and eager torch are None."""
        device = one_device(self.device)
        if self.check is not None and not is_command:
            raise InputError("--check reads what a command prints: give one after --")
        if not 0 <= self.rtol < 1:
            raise InputError(f"--rtol {self.rtol} is not allowed: it must be from 0 to below 1")
        if is_command and device != "cpu":
            raise InputError("a command chooses its own device, so leave out --device")
        steps = None if self.steps is None else count("steps", self.steps, MAX_STEPS)
        if steps and not is_command:
            raise InputError("--steps is for the loop of a command: give one after --")
        if steps and (self.check, self.metric, self.objective) != (None, None, "time"):
            raise InputError(
                "--steps times the steps and stops the command there:"
                " leave out --check, --metric and --objective"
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

    def goal(self, is_command: bool) -> Goal:
        return Goal(
            Objective.parse(self.objective, self.metric, self.higher_is_better, is_command),
            None if self.check is None else Check(self.check, self.rtol),
            size("max-memory", self.max_memory) or math.inf,
            Tolerance.of(self.rtol),
        )

    def described(self, goal: Goal) -> dict[str, Scalar]:
        """For the result. A run may be resumed with other trials or another sampler."""
        return {
            "phase": self.phase,
            "backend": self.backend,
            "objective": goal.objective.name,
            "metric": self.metric,
            "higher_is_better": self.higher_is_better,
            "check": self.check,
            "rtol": float(self.rtol),
            "max_memory": self.max_memory,
            "steps": self.steps,
            "device": self.device,
        }
