"""Stock's first runs, which show how a target is to be measured."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from threadbench._errors import InputError
from threadbench._machine.budget import cpu_budget
from threadbench._measure.command.steps import StepLogs
from threadbench._search.tuner import Outcome
from threadbench._settings.catalogue import KNOBS, MODEL_KNOBS
from threadbench._settings.values import spell
from threadbench._studies.axes import Axes
from threadbench._studies.tune.command import CommandSubject
from threadbench._studies.tune.objective import Misread
from threadbench._studies.tune.steps import StepSubject
from threadbench._studies.tune.stretch import Stretch, first_order
from threadbench._studies.tune.subject import Brief, TuneSubject
from threadbench._workloads.jobs import JobInfo

_RUNS_IN_HAND = 12  # with time for fewer, stock is not run a second time


class Beginning(NamedTuple):
    """What a search starts from. If stock has failed, its outcome has the reason."""

    subject: TuneSubject
    stock: Outcome
    info: JobInfo


def _settled(subject: TuneSubject, first: Outcome, is_cold: bool) -> Outcome:
    """A check needs two runs of stock."""
    is_repeated = first.status == "ok" and (is_cold or subject.goal.check)
    outcome = subject.run({}, "second run") if is_repeated else first
    if isinstance(subject.error, Misread):
        hint = ": stock differs from itself, so raise --rtol or capture less" if is_repeated else ""
        raise InputError(f"{outcome.reason}{hint}")
    return outcome


def of_function(brief: Brief) -> Beginning:
    subject = TuneSubject(brief)
    first = subject.run({}, "first run")
    return Beginning(subject, _settled(subject, first, bool(brief.engine.backend)), brief.info)


def _with_models(brief: Brief, logs: StepLogs, asked: Axes) -> JobInfo:
    offered = logs.offered()
    for name in (each for each in MODEL_KNOBS if each in asked.knobs):
        wanted = [each for each in asked.knobs[name] if each and each != KNOBS[name].as_stock]
        if wanted and name not in offered:
            reason = KNOBS[name].needs if logs.processes else "it called no torch model"
            raise InputError(
                f"{name}={spell(wanted[0])} cannot act on {brief.engine.target.name}: {reason}"
            )
    return replace(brief.info, knobs=offered)


def _may_judge_steps(brief: Brief, asked: Axes) -> bool:
    """A parameter of the user's, such as a batch size, may change what a step is."""
    goal = brief.goal
    has_own_knobs = any(len(values) > 1 for values in asked.params.values())
    is_plain = goal.objective.name == "time" and not goal.check and goal.most_bytes == math.inf
    return is_plain and not has_own_knobs


def of_command(brief: Brief, asked: Axes, steps: int | None, budget: float | None) -> Beginning:
    by_steps = bool(steps) or _may_judge_steps(brief, asked)
    subject = CommandSubject(brief, first_order(steps, budget) if by_steps else None)
    first = subject.run({}, "first run")
    if first.status != "ok":
        return Beginning(subject, _settled(subject, first, False), brief.info)
    run = subject.stock[0]
    assert run.command is not None
    info = _with_models(brief, run.command.steps, asked)
    if by_steps and (stretch := Stretch.of(run, steps, cpu_budget().count)):
        on_steps = StepSubject(brief, run, stretch)
        if on_steps.is_live and run.command.steps.leader.facts.get("sets_threads"):
            info = replace(
                info, unused=("intra_op",)
            )  # under ``exec`` the program's call would win
        return Beginning(on_steps, on_steps.first_outcome(), info)
    if steps:
        raise InputError(
            f"--steps found none in {brief.engine.target.name}: it needs a program that calls a"
            " torch module, under Python 3.10 and torch 2.11 or later"
        )
    if not run.command.has_ended:
        subject = CommandSubject(brief)
        first = subject.run({}, "first whole run")
    is_affordable = subject.time_left() > _RUNS_IN_HAND * first.cost
    return Beginning(subject, _settled(subject, first, is_affordable), info)
