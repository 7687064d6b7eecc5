"""The ``compile`` knob: a model's calls go through ``torch.compile``. No module is changed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ..kernels._torch_private import dynamo_options, has_compiled_anything
from .knobs import ModelKnobs


def _called(function: Callable[..., Any], module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    return function(module, *args, **kwargs)


@cache
def _compiled() -> Callable[..., Any]:
    """Return ``_called`` wrapped in ``torch.compile``.

    Without ``fallback_random``, Inductor would draw different random numbers from stock.
    """
    return torch.compile(_called, options={"fallback_random": True})


def run(
    knobs: ModelKnobs, call: Callable[..., Any], module: torch.nn.Module, args: Any, kwargs: Any
) -> Any:
    """Call a module through ``torch.compile``. Code that torch cannot compile runs as stock."""
    with dynamo_options(suppress_errors=True):
        output = _compiled()(call, module, args, kwargs)
    knobs.coverage["compile"].note(next(module.parameters()), has_compiled_anything())
    return output
