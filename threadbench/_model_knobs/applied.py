"""The model knobs together, on any module."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .._runtimes.reading import Reading
from .._settings.catalogue import MODEL_KNOBS
from ..kernels import _kept
from .action import Action
from .compile import CompileAction
from .router import Route, Router


@cache
def _action(knob: str) -> type[Action]:
    action: type[Action] = import_module(f"{__package__}.{knob}").ACTION
    return action


class ModelKnobs:
    """Those among some knobs that act on a module.

    ``convert`` the module once. Then ``run`` it on inputs from ``feed``.
    """

    def __init__(self, knobs: Mapping[str, Any]) -> None:
        self.actions = {name: _action(name)(knobs[name]) for name in MODEL_KNOBS if name in knobs}
        for action in self.actions.values():
            action.join(self.actions)
        self.routes: dict[Any, Route] = {
            function: action.call
            for action in self.actions.values()
            for function in action.functions
        }

    def convert(self, module: torch.nn.Module) -> None:
        for action in self.actions.values():
            action.convert(module)

    def _fed(self, tensor: Tensor) -> Tensor:
        for action in self.actions.values():
            tensor = action.feed(tensor)
        return tensor

    def feed(self, inputs: Any) -> Any:
        if isinstance(inputs, Tensor):
            return self._fed(inputs)
        is_fed = any(type(action).feed is not Action.feed for action in self.actions.values())
        return tree_map_only(Tensor, self._fed, inputs) if is_fed else inputs

    def router(self) -> Router:
        """For one pass in one thread."""
        for action in self.actions.values():
            if router := action.mode(self.actions, self.routes):
                return router
        return Router(self.routes)

    def routing(self) -> contextlib.AbstractContextManager[Any]:
        router = self.router()
        return contextlib.nullcontext() if router.is_idle else router

    def run(self, module: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        """One pass."""
        if self.compiler:
            return self.compiler.run(module, module.__call__, args, kwargs)
        with self.routing():
            return module(*args, **kwargs)

    @property
    def compiler(self) -> CompileAction | None:
        """Compiled code has its own kernels, so with it no call is routed."""
        action = self.actions.get("compile")
        return action if isinstance(action, CompileAction) and action.value else None

    def read_back(self, module: torch.nn.Module) -> list[Reading]:
        """The knobs as they took effect in the passes so far."""
        values = [Reading("model", name, a.read_back(module)) for name, a in self.actions.items()]
        return values + [each for action in self.actions.values() for each in action.details()]


def offered(
    module: torch.nn.Module, run: Callable[[ModelKnobs], object], training: bool
) -> dict[str, tuple[Any, ...]]:
    """Each knob's values that can act on a module, from one pass that ``run`` makes."""
    probes = {name: _action(name).probes for name in MODEL_KNOBS}
    for attempt in (0, -1):
        knobs = ModelKnobs({name: values[attempt] for name, values in probes.items()})
        with contextlib.suppress(Exception):
            run(knobs)
            break
    else:  # a module that cannot bear them still runs as stock
        knobs = ModelKnobs({name: values[0] for name, values in probes.items()})
    _kept.forget()
    routed_first = sorted(knobs.actions.items(), key=lambda item: item[1].value is None)
    return {name: own for name, action in routed_first if (own := action.offered(module, training))}
