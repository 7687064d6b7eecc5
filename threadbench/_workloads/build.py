"""Running a workload's set-up, and making jobs of what it returns."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from threadbench._errors import InputError, shown
from threadbench._workloads.api import Phase, is_workload
from threadbench._workloads.jobs import PLAIN_PHASE, Job, PhaseJob
from threadbench._workloads.model import Model


def _phase(name: object, made: object) -> PhaseJob:
    if not isinstance(name, str) or not (isinstance(made, Phase) or callable(made)):
        raise InputError(
            "a workload returns a tb.Model, a function, a tb.Phase, or a dict of the last two"
            f" by name; this one gave {shown(made)}"
        )
    return PhaseJob(name, made if isinstance(made, Phase) else Phase(made))


def _timed_itself(call: Callable[[], object]) -> Phase:
    import inspect

    def run() -> None:
        returned = call()
        if isinstance(returned, Model | Phase):
            raise InputError("the function returns a workload: mark it with @tb.workload")

    function = getattr(call, "func", call)
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise InputError(
            "calling a coroutine or generator does no work: wrap it in a function that does"
        )
    return Phase(run)


def build(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Job]:
    """Run a workload's set-up, and return its jobs by name. A plain function is itself timed."""
    call = functools.partial(function, **arguments)
    made = call() if is_workload(function) else _timed_itself(call)
    if isinstance(made, Model):
        from threadbench._workloads.model_jobs import model_jobs

        return model_jobs(made)
    if isinstance(made, Job):
        return {made.info().phases[-1]: made}
    phases = made if isinstance(made, dict) and made else {PLAIN_PHASE: made}
    return {name: _phase(name, phase) for name, phase in phases.items()}
