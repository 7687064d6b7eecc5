"""The ``compile`` knob: a model's calls go through ``torch.compile``. No module is changed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from .action import Action


def _called(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


@cache
def _compiled() -> Callable[..., Any]:
    """Inductor would otherwise draw its own random numbers."""
    return torch.compile(_called, options={"fallback_random": True})


class CompileAction(Action):
    """What torch cannot compile runs as stock."""

    probes = (None,)

    def run(
        self, module: torch.nn.Module, call: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        from torch._dynamo import config, utils

        with config.patch(suppress_errors=True):
            output = _compiled()(call, args, kwargs)
        self.reach.note(id(module), utils.counters["aot_autograd"]["ok"] > 0)
        return output

    def read_back(self, module: torch.nn.Module) -> Any:
        return bool(self.reach)

    def offered(self, module: torch.nn.Module, training: bool) -> tuple[Any, ...]:
        return (True, False)


ACTION = CompileAction
