"""Checking the values that a user gave for parameters, knobs, phases and devices."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from threadbench._builtin import backends
from threadbench._errors import InputError, shown, unknown
from threadbench._measure.forecast import is_size
from threadbench._measure.worker import srun
from threadbench._settings.catalogue import KNOBS, MODEL_KNOBS, RESERVED
from threadbench._settings.knob import Knob
from threadbench._settings.ranges import expand
from threadbench._settings.settings import Settings
from threadbench._settings.values import STOCK, Params
from threadbench._workloads.command import Command
from threadbench._workloads.jobs import JobInfo
from threadbench._workloads.signature import Signature, check_batch
from threadbench._workloads.target import Target

MAX_COMBINATIONS = 4096


def _distinct(listed: list[Any]) -> list[Any]:
    return list(dict.fromkeys(listed))


def _combinations(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, each, strict=True)) for each in product(*axes.values())]


def _knob_values(name: str, given: Any) -> list[Any]:
    knob = KNOBS[name]
    listed = _distinct([None if v in (None, STOCK) else knob.parse(v) for v in expand(name, given)])
    for value in filter(None, listed):
        knob.check_here(value)
    return listed


@dataclass(frozen=True)
class Axes:
    """The values that were given for each parameter and knob."""

    params: dict[str, list[Any]]
    knobs: dict[str, list[Any]]  # None stands for stock
    combinations: tuple[Mapping[str, Any], ...] = (
        {},
    )  # sets of further knobs, crossed with the rest

    @classmethod
    def parse(
        cls,
        target: Target,
        *sources: Mapping[str, Any] | None,
        as_knobs: Mapping[str, Any] | None = None,
    ) -> Axes:
        """Sort the given values into knobs and parameters, and check all that needs no worker.

        A knob's name in ``sources`` that is not reserved counts as a parameter, until ``typed``
        finds that the target has no such parameter.
        """
        given: dict[str, Any] = {}
        for name, value in (item for each in (*sources, as_knobs) for item in (each or {}).items()):
            if value is not None and name in given:
                raise InputError(f"{name} is given twice: list its values once")
            if value is not None:
                given[name] = value
        surely_knobs = {*RESERVED, *(k for k, v in (as_knobs or {}).items() if v is not None)}
        # In a command, {workers} is the user's own knob, and has nothing to do with ours.
        knobs = [name for name in KNOBS if name in given and name in surely_knobs]
        for name in set(knobs) & set(target.placeholders):
            if KNOBS[name].kind != "workload":
                raise InputError(
                    f"the placeholder {{{name}}} has a knob's reserved name: rename it"
                )
            knobs.remove(name)
        params = {name: expand(name, value) for name, value in given.items() if name not in knobs}
        if "batch" in params:
            params["batch"] = [check_batch(value) for value in params["batch"]]
        axes = cls(params, {name: _knob_values(name, given[name]) for name in knobs})
        # Knobs that cannot go together are refused now, not when their turn comes.
        Settings(**{name: next(filter(None, own), None) for name, own in axes.knobs.items()})
        return axes

    def with_combinations(self, listed: Sequence[Mapping[str, str]]) -> Axes:
        """Return a copy that uses the ``listed`` sets of knobs, without crossing their values."""

        def one_value(name: str, given: str) -> Any:
            value, *others = _knob_values(name, given)
            if others or name in self.knobs:
                raise InputError(f"give {name} one value in each combination, and none in settings")
            return value

        parsed = tuple({name: one_value(name, v) for name, v in each.items()} for each in listed)
        axes = replace(self, combinations=parsed or ({},))
        axes.check_together()
        axes.every_setting()  # refuses knobs that cannot go together
        return axes

    def typed(self, signature: Signature) -> Axes:
        """Return a copy with each parameter checked against ``signature``, and ``batch`` set."""
        params = {
            name: _distinct([signature.value(name, value) for value in values])
            for name, values in self.params.items()
            if not signature.leaves_to_knob(name)
        }
        left = {n: _knob_values(n, values) for n, values in self.params.items() if n not in params}
        signature.check_complete(set(params))
        batch = signature.parameters.get("batch")
        if batch and "batch" not in params and type(batch.default) is int and batch.default > 0:
            params = {"batch": [batch.default]} | params
        return replace(self, params=params, knobs=self.knobs | left)

    @property
    def combined_knobs(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.combinations for name in each))

    @property
    def size(self) -> int:
        return math.prod(map(len, (*self.params.values(), *self.knobs.values(), self.combinations)))

    @property
    def nodes(self) -> int:
        """The most nodes that any combination needs, or 0 if Slurm is not to start ranks."""
        return max(filter(None, self.knobs.get("nodes", ())), default=0)

    def check_together(self) -> None:
        """Raise InputError for ``nodes`` without ``ranks``, or for too many combinations."""
        if "nodes" in self.knobs and None in self.knobs.get("ranks", [None]):
            raise InputError("nodes needs ranks, the number of processes on each node")
        if self.size > MAX_COMBINATIONS:
            raise InputError(
                f"that is {self.size:,} combinations of values: the limit is {MAX_COMBINATIONS:,}"
            )

    def as_listed(self) -> list[Params]:
        """Return every combination of parameters, in the order that the values were given."""
        return _combinations(self.params)

    def points(self) -> list[Params]:
        """Return every combination of parameters, the smallest sizes first."""
        return sorted(self.as_listed(), key=lambda each: math.prod(filter(is_size, each.values())))

    def every_setting(self) -> list[Settings]:
        grid = product(_combinations(self.knobs), self.combinations)
        return _distinct([Settings(**{**each, **listed}) for each, listed in grid])

    def grid(self, with_stock: bool = True) -> list[Settings]:
        """Return every combination of knobs, the baseline first: stock, if it is among them.

        If ``with_stock`` is true, a lone combination gets stock as its baseline.
        """
        settings = self.every_setting()
        if (with_stock and len(settings) == 1) or Settings() in settings:
            return _distinct([Settings(), *settings])
        return settings

    def check_offered(self, infos: Mapping[str, JobInfo], target: Target) -> None:
        if self.nodes and self.nodes > len(srun.hosts()):
            raise InputError(
                f"nodes {self.nodes} needs a Slurm allocation that large: add --on slurm"
            )
        further = {name: [value] for each in self.combinations for name, value in each.items()}
        for name, listed in (self.knobs | further).items():
            settings = Settings(**{name: next(filter(None, listed), None)})
            if all(info.lacks(settings) for info in infos.values()):
                how = _how_to_offer(KNOBS[name], infos, target)
                raise InputError(f"{target.name} does not offer the knob {name}: {how}")


def _how_to_offer(knob: Knob, infos: Mapping[str, JobInfo], target: Target) -> str:
    if backend := next((info.backend for info in infos.values()), None):
        return f"it cannot act on {backend}"
    if knob.kind == "scaling" or knob.name == "execution":
        return knob.needs
    if isinstance(target, Command) and knob.name in MODEL_KNOBS:
        return "it needs a check of the outputs, which only tune makes"
    if isinstance(target, Command):
        return f"put {{{knob.name}}} in the command, where it takes such a value"
    if any(info.is_model for info in infos.values()):
        return knob.needs
    own = f"give it a parameter named {knob.name}, or " if knob.name in RESERVED else ""
    return f"{own}return a tb.Model"


def chosen_phases(
    asked: list[str] | None, infos: Mapping[str, JobInfo]
) -> dict[str, tuple[str, ...]]:
    """Return the jobs to run, each with those of its phases that were asked for."""
    known = [phase for info in infos.values() for phase in info.phases]
    for phase in asked or ():
        if phase not in known:
            raise unknown("phase", phase, known)
    chosen = {
        job: tuple(p for p in info.phases if not asked or p in asked) for job, info in infos.items()
    }
    return {job: phases for job, phases in chosen.items() if phases}


def names(what: str, given: Any) -> list[str] | None:
    return None if given is None else _distinct([str(each) for each in expand(what, given)])


def backend_names(given: Any) -> list[str | None]:
    """Return the checked names of the given backends, with None for eager torch."""
    return [backends.checked(name) for name in names("backend", given) or [backends.TORCH]]


def one_backend(given: str | None) -> str | None:
    first, *others = backend_names(given)
    if others:
        raise InputError(f"give one backend, not {given}: sweep takes several")
    return first


def device_names(given: Any) -> list[str] | None:
    devices = names("device", given)
    for name in devices or ():
        if not re.fullmatch(r"cpu|cuda(:[0-9]{1,3})?", name):
            raise InputError(f"unknown device {shown(name)}: choose from cpu, cuda, cuda:N")
    return devices


def check_keywords(knobs: Mapping[str, Any]) -> None:
    for name in knobs.keys() - KNOBS.keys():
        raise TypeError(f"{unknown('knob', name, KNOBS)} (parameters go in params={{...}})")
