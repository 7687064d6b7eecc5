"""Stock's first runs, which show how a target is to be measured."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from threadbench._errors import InputError
from threadbench._machine.budget import cpu_budget
from threadbench._measure.messages import OutputMismatch
from threadbench._search.point import STOCK
from threadbench._search.policy import POLICY
from threadbench._search.trials import Outcome
from threadbench._settings.catalogue import KNOBS, MODEL_KNOBS
from threadbench._settings.knobs.model import capture_allowance
from threadbench._settings.values import Value, spell
from threadbench._studies import survey
from threadbench._studies.axes import Axes
from threadbench._studies.trials.command import CommandTrials
from threadbench._studies.trials.function import FunctionTrials
from threadbench._studies.trials.runner import TrialRunner, TrialSetup
from threadbench._studies.trials.service import ServiceTrials, failed_requests
from threadbench._studies.trials.step_window import StepWindow, first_order
from threadbench._studies.trials.steps import StepTrials
from threadbench._workloads.command import Command
from threadbench._workloads.jobs import JobInfo


class BaselineRun(NamedTuple):
    """A search's trial runner, with stock's outcome and the job's description.

    If stock has failed, its outcome has the reason.
    """

    trials: TrialRunner
    stock: Outcome
    info: JobInfo


def _settled(trials: TrialRunner, first: Outcome, is_cold: bool) -> Outcome:
    """Return stock's outcome, from a second run if the first was cold or ``--check`` is given.

    ``--check`` needs two runs, to verify that stock's output matches from run to run.
    """
    is_repeated = first.status == "ok" and (is_cold or trials.goal.check)
    outcome = trials.run(STOCK, "second run") if is_repeated else first
    survey.refuse_server(trials.error)
    if isinstance(trials.error, OutputMismatch):
        hint = ": stock differs from itself, so raise --rtol or capture less" if is_repeated else ""
        raise InputError(f"{outcome.reason}{hint}")
    return outcome


def of_function(setup: TrialSetup) -> BaselineRun:
    trials = FunctionTrials(setup)
    first = trials.run(STOCK, "first run")
    return BaselineRun(trials, _settled(trials, first, bool(setup.engine.backend)), setup.info)


def _with_models(
    setup: TrialSetup, offered: dict[str, tuple[Value, ...]], has_models: bool, asked: Axes
) -> JobInfo:
    for name in (each for each in MODEL_KNOBS if each in asked.knobs):
        wanted = [each for each in asked.knobs[name] if each and each != KNOBS[name].as_stock]
        if wanted and name not in offered:
            reason = KNOBS[name].needs if has_models else "it called no torch model"
            raise InputError(
                f"{name}={spell(wanted[0])} cannot act on {setup.engine.target.name}: {reason}"
            )
    return replace(setup.info, knobs=offered)


def _may_judge_steps(setup: TrialSetup, asked: Axes) -> bool:
    """Return whether a command can be judged on its steps: on time alone, with no constraints.

    No parameter of the user's may be searched, as one such as a batch size may change what a step
    is.
    """
    goal = setup.goal
    has_own_knobs = any(len(values) > 1 for values in asked.params.values())
    is_plain = goal.objective.name == "time" and not goal.check and goal.most_bytes == math.inf
    target = setup.engine.target
    has_limits = isinstance(target, Command) and target.readout.limits
    return is_plain and not (has_own_knobs or has_limits)


def of_service(setup: TrialSetup, asked: Axes) -> BaselineRun:
    """Run a service as stock, and return the baseline for its search.

    The knobs that capture graphs are searched only if named, as a capture stalls requests.
    """
    trials = ServiceTrials(setup)
    first = _settled(trials, trials.run(STOCK, "first run"), False)
    if first.status != "ok":
        return BaselineRun(trials, first, setup.info)
    run = trials.stock[0]
    assert run.service is not None
    if line := failed_requests(run):
        raise InputError(f"requests of the load fail on stock, so check its URL and body: {line}")
    offered = {
        name: own
        for name, own in run.service.offered.items()
        if name in asked.knobs or not capture_allowance({name: own[-1]})
    }
    return BaselineRun(
        trials, first, _with_models(setup, offered, bool(run.service.offered), asked)
    )


def of_command(
    setup: TrialSetup, asked: Axes, steps: int | None, budget: float | None
) -> BaselineRun:
    by_steps = bool(steps) or _may_judge_steps(setup, asked)
    trials = CommandTrials(setup, first_order(steps, budget) if by_steps else None)
    first = trials.run(STOCK, "first run")
    if first.status != "ok":
        return BaselineRun(trials, _settled(trials, first, False), setup.info)
    run = trials.stock[0]
    assert run.command is not None
    info = _with_models(
        setup, run.command.steps.offered(), bool(run.command.steps.processes), asked
    )
    if by_steps and (window := StepWindow.of(run, steps, cpu_budget().count)):
        on_steps = StepTrials(setup, run, window)
        if on_steps.is_live and run.command.steps.leader.facts.get("sets_threads"):
            # Under ``exec`` the program's own call would win.
            info = replace(info, unused=("intra_op",))
        return BaselineRun(on_steps, on_steps.first_outcome(), info)
    if steps:
        raise InputError(
            f"--steps found none in {setup.engine.target.name}: it needs a program that calls a"
            " torch module, under Python 3.10 and torch 2.11 or later"
        )
    if not run.command.has_ended:
        trials = CommandTrials(setup)
        first = trials.run(STOCK, "first whole run")
    is_affordable = trials.time_left() > POLICY.trials * first.cost
    return BaselineRun(trials, _settled(trials, first, is_affordable), info)
