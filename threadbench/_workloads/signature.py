"""A workload's parameters, and checking the values that users give them."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from threadbench._errors import InputError, shown, unknown
from threadbench._secrets import is_secret, is_stand_in, stand_in
from threadbench._settings.catalogue import KNOBS, RESERVED
from threadbench._settings.values import count, switch

F = TypeVar("F", bound=Callable[..., Any])
_CHOICES = "__threadbench_choices__"
MAX_BATCH = 2**24
_SCALARS = {kind.__name__: kind for kind in (bool, int, float, str)}


def with_choices(**choices: Collection[str]) -> Callable[[F], F]:
    """Return a decorator that lists the values a workload's parameters allow, to catch typos."""

    def mark(function: F) -> F:
        setattr(function, _CHOICES, choices)
        return function

    return mark


def check_batch(value: Any) -> int:
    return count("batch", value, MAX_BATCH)


@dataclass(frozen=True)
class Parameter:
    """The type, default and allowed values of one of a workload's parameters."""

    kind: str | None = None  # a key of _SCALARS, if known
    default: Any = None  # if it is a scalar
    required: bool = False
    choices: tuple[str, ...] = ()  # the allowed values, if the workload lists them
    is_secret: bool = False  # a command puts it where a secret goes


@dataclass(frozen=True)
class Signature:
    """A target's parameters, and the knobs that it takes as parameters."""

    parameters: dict[str, Parameter] = field(default_factory=dict)
    offered: tuple[str, ...] = ()  # "device" and the workload knobs that it takes as parameters
    takes_any: bool = False

    def leaves_to_knob(self, name: str) -> bool:
        """Return whether ``name`` means a knob, because the target takes no such parameter."""
        return name in KNOBS and name not in self.parameters and not self.takes_any

    def value(self, name: str, given: Any) -> Any:
        """Validate a parameter's value, and return it converted from text to the declared type.

        A secret is replaced by a stand-in, so that only the program itself ever gets it.
        """
        if name not in self.parameters and not self.takes_any:
            raise unknown("parameter or knob", name, [*self.parameters, *KNOBS])
        if name == "batch":
            return check_batch(given)
        if is_stand_in(given):
            return given
        declared = self.parameters.get(name, Parameter())
        if declared.choices and given not in declared.choices:
            raise unknown(name, given, declared.choices)
        if hasattr(given, "item") and getattr(given, "ndim", None) == 0:
            given = given.item()
        if isinstance(given, str):
            given = _from_text(name, given, declared.kind)
        if given is not None and type(given).__name__ not in _SCALARS:
            raise InputError(f"{name} {shown(given)} is not allowed: give a number, text or a bool")
        if isinstance(given, float) and not math.isfinite(given):
            raise InputError(f"{name} {given} is not allowed: it must be finite")
        is_masked = not declared.choices and is_secret(name, given, declared.is_secret)
        return stand_in(name, given) if is_masked else given

    def check_complete(self, names: set[str]) -> None:
        for name, parameter in self.parameters.items():
            if parameter.required and name not in names:
                raise InputError(f"parameter {name} has no default: add --set {name}=VALUE")


def _from_text(name: str, text: str, kind: str | None) -> Any:
    if kind == "str":
        return text
    if kind == "bool" or (kind is None and text in ("True", "False", "true", "false")):
        return switch(name, text)
    for convert in (int, float) if kind is None else (_SCALARS[kind],):
        with contextlib.suppress(ValueError):
            return convert(text)
    if text == "None":
        return None
    if kind is not None:
        wanted = "a whole number" if kind == "int" else "a number"
        raise InputError(f"{name} {shown(text)} is not allowed: it must be {wanted}")
    return text


def _parameter(declared: inspect.Parameter) -> Parameter:
    annotation = getattr(declared.annotation, "__name__", declared.annotation)
    scalar = type(declared.default) in _SCALARS.values()
    kind = annotation if isinstance(annotation, str) and annotation in _SCALARS else None
    # An int default says nothing against a float: lr=1 may well be swept as 0.5.
    if kind is None and scalar and type(declared.default) in (str, bool):
        kind = type(declared.default).__name__
    return Parameter(kind, declared.default if scalar else None, declared.default is declared.empty)


def signature_of(function: Callable[..., Any]) -> Signature:
    try:
        declared = list(inspect.signature(function).parameters.values())
    except ValueError:  # some built-in functions have none
        return Signature()
    named = {p.name: p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    for name in named.keys() & RESERVED:
        if KNOBS[name].kind != "workload":
            raise InputError(
                f"parameter {name} has the name of a knob, which is reserved: rename it"
            )
    offered = tuple(name for name in named if name in RESERVED or name == "device")
    for name in offered:
        if name != "device" and named[name].default is named[name].empty:
            raise InputError(f"parameter {name} offers a knob, so it needs a default for stock")
    parameters = {name: _parameter(each) for name, each in named.items() if name not in offered}
    for name, choices in getattr(function, _CHOICES, {}).items():
        parameters[name] = replace(parameters[name], choices=tuple(choices))
    return Signature(parameters, offered, any(p.kind is p.VAR_KEYWORD for p in declared))
