"""Checking the values that a user gave for parameters, knobs, phases and devices."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from threadbench._errors import InputError, shown, unknown
from threadbench._machine.budget import cpu_budget
from threadbench._machine.sysfs import format_cpus
from threadbench._measure import slurm
from threadbench._measure.forecast import Params, is_size
from threadbench._settings.knobs import KNOBS, RESERVED, STOCK
from threadbench._settings.ranges import expand
from threadbench._settings.settings import Settings
from threadbench._settings.variables import startup_variables
from threadbench._workloads import backends
from threadbench._workloads.command import placeholders
from threadbench._workloads.jobs import Offer
from threadbench._workloads.signature import Signature, check_batch
from threadbench._workloads.target import Target

MAX_COMBINATIONS = 4096
_NEEDS = {
    "execution": "that is for --backend onnxruntime",
    "instances": "that needs a function or a workload, not a command",
    **dict.fromkeys(("ranks", "nodes"), "that needs the step of a tb.Model with a loss"),
}


def _distinct(found: list[Any]) -> list[Any]:
    return list(dict.fromkeys(found))


def _combinations(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, each, strict=True)) for each in product(*axes.values())]


def _knob_values(name: str, given: Any) -> list[Any]:
    knob = KNOBS[name]
    found = _distinct([None if v in (None, STOCK) else knob.parse(v) for v in expand(name, given)])
    for value in found:
        startup_variables(Settings(**{name: value}), {})  # refuses an allocator that is not there
        if isinstance(value, tuple) and not set(value) <= set(allowed := cpu_budget().cpus):
            raise InputError(
                f"affinity {format_cpus(value)} is not allowed:"
                f" the CPUs here are {format_cpus(allowed)}"
            )
    return found


@dataclass(frozen=True)
class Axes:
    params: dict[str, list[Any]]
    knobs: dict[str, list[Any]]  # None stands for stock

    @classmethod
    def parse(
        cls,
        target: Target,
        *sources: Mapping[str, Any] | None,
        as_knobs: Mapping[str, Any] | None = None,
    ) -> Axes:
        """Sort what was given into knobs and parameters, and check all that needs no worker.

        In ``sources``, a name that a knob yields is a parameter until ``typed`` knows better.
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
        for name in set(knobs) & set(placeholders(target.argv)):
            if KNOBS[name].kind != "workload":
                raise InputError(
                    f"the placeholder {{{name}}} has a knob's reserved name: rename it"
                )
            knobs.remove(name)
        params = {name: expand(name, value) for name, value in given.items() if name not in knobs}
        if "batch" in params:
            params["batch"] = [check_batch(value) for value in params["batch"]]
        found = cls(params, {name: _knob_values(name, given[name]) for name in knobs})
        # Knobs that cannot go together are refused now, not when their turn comes.
        Settings(**{name: next(filter(None, own), None) for name, own in found.knobs.items()})
        return found

    def typed(self, signature: Signature) -> Axes:
        """With each parameter checked against the workload's, and ``batch`` filled in."""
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
        return Axes(params, self.knobs | left)

    @property
    def size(self) -> int:
        return math.prod(map(len, (*self.params.values(), *self.knobs.values())))

    @property
    def nodes(self) -> int:
        """The most that any combination needs, or 0 if Slurm is not to start ranks."""
        return max(filter(None, self.knobs.get("nodes", ())), default=0)

    def check_together(self) -> None:
        """What only all the axes together can break."""
        if "nodes" in self.knobs and None in self.knobs.get("ranks", [None]):
            raise InputError("nodes needs ranks, the number of processes on each node")
        if self.size > MAX_COMBINATIONS:
            raise InputError(
                f"that is {self.size:,} combinations of values: the limit is {MAX_COMBINATIONS:,}"
            )

    def as_listed(self) -> list[Params]:
        """Every combination of parameters."""
        return _combinations(self.params)

    def points(self) -> list[Params]:
        """The same, the smallest first."""
        return sorted(self.as_listed(), key=lambda each: math.prod(filter(is_size, each.values())))

    def every_setting(self) -> list[Settings]:
        return [Settings(**each) for each in _combinations(self.knobs)]

    def grid(self, with_stock: bool = True) -> list[Settings]:
        """Every combination of knobs. The first is the baseline: stock, if it is among them.

        ``with_stock`` gives a lone combination stock to be compared with.
        """
        found = self.every_setting()
        if (with_stock and len(found) == 1) or Settings() in found:
            return _distinct([Settings(), *found])
        return found

    def check_offered(self, offers: Mapping[str, Offer], target: Target) -> None:
        if self.nodes and self.nodes > len(slurm.hosts()):
            raise InputError(
                f"nodes {self.nodes} needs a Slurm allocation that large: add --on slurm"
            )
        for name, listed in self.knobs.items():
            settings = Settings(**{name: next(filter(None, listed), None)})
            if all(offer.lacks(settings) for offer in offers.values()):
                how = _how_to_offer(name, offers, target)
                raise InputError(f"{target.name} does not offer the knob {name}: {how}")


def _how_to_offer(knob: str, offers: Mapping[str, Offer], target: Target) -> str:
    if backend := next((offer.backend for offer in offers.values()), None):
        return f"it cannot act on {backend}"
    if knob in _NEEDS:
        return _NEEDS[knob]
    if target.argv:
        return f"put {{{knob}}} in the command, where it takes such a value"
    if not any(offer.is_model for offer in offers.values()):
        own = f"give it a parameter named {knob}, or " if knob in RESERVED else ""
        return f"{own}return a tb.Model"
    if knob in ("workers", "micro_batch"):
        return "that needs independent_samples=True, and no batch norm in training"
    if knob == "linear":
        return "it has no float32 dense layer"
    if knob == "fuse":
        return "that needs the compiled kernels, and a float32 convolution with a step to fuse"
    return "it has no convolution"


def chosen_phases(
    asked: list[str] | None, offers: Mapping[str, Offer]
) -> dict[str, tuple[str, ...]]:
    """The jobs to run, each with those of its phases that were asked for."""
    known = [phase for offer in offers.values() for phase in offer.phases]
    for phase in asked or ():
        if phase not in known:
            raise unknown("phase", phase, known)
    chosen = {
        job: tuple(p for p in offer.phases if not asked or p in asked)
        for job, offer in offers.items()
    }
    return {job: phases for job, phases in chosen.items() if phases}


def names(what: str, given: Any) -> list[str] | None:
    return None if given is None else _distinct([str(each) for each in expand(what, given)])


def backend_names(given: Any) -> list[str | None]:
    """None stands for eager torch."""
    return [backends.checked(name) for name in names("backend", given) or [backends.TORCH]]


def one_backend(given: str | None) -> str | None:
    first, *others = backend_names(given)
    if others:
        raise InputError(f"give one backend, not {given}: sweep takes several")
    return first


def device_names(given: Any) -> list[str] | None:
    found = names("device", given)
    for name in found or ():
        if not re.fullmatch(r"cpu|cuda(:[0-9]{1,3})?", name):
            raise InputError(f"unknown device {shown(name)}: choose from cpu, cuda, cuda:N")
    return found


def check_keywords(knobs: Mapping[str, Any]) -> None:
    for name in knobs.keys() - KNOBS.keys():
        raise TypeError(f"{unknown('knob', name, KNOBS)} (parameters go in params={{...}})")
