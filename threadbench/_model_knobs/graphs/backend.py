"""The backend for ``torch.compile(model, backend="threadbench")``: the graph tier alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from torch import fx
from torch.utils.checkpoint import checkpoint

from ..._errors import unknown
from ..._runtimes.forks import make_forks_safe
from ..._settings.settings import Settings, values
from ...kernels import _torch_private as private
from .. import engine, state
from ..knobs import ModelKnobs
from .prepared import PreparedGraph

_DEFAULTS: dict[str, Any] = {
    "memory_format": "channels_last",
    "conv": "winograd",
    "linear": "native",
    "fuse": True,
}


def _checkpointed(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Run a function under activation checkpointing, in place of Dynamo's checkpoint node.

    Dynamo's node leaves the random state to a compiler, so the recomputation would draw new
    numbers. ``args`` include the layers' buffers, which may change and so must not be saved as
    inputs.
    """
    inputs = [each for each in args if getattr(each, "requires_grad", False)]
    return checkpoint(lambda *_: function(*args), *inputs, use_reentrant=False)


def backend(
    graph: fx.GraphModule, inputs: Any, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Rewrite a graph for our kernels. ``options`` may give the exact model knobs other values."""
    for name in (options or {}).keys() - _DEFAULTS.keys():
        raise unknown("option", name, _DEFAULTS)
    knobs = ModelKnobs(values(Settings(**_DEFAULTS | dict(options or {}))))
    for part in (each for each in graph.modules() if isinstance(each, fx.GraphModule)):
        for node in part.graph.nodes:
            if private.is_higher_order(node.target) and "checkpoint" in str(node.target):
                node.target = _checkpointed
        part.recompile()
    if not engine.is_supported():
        return graph.forward
    make_forks_safe()  # our kernels may start workers where stock would start none
    prepared = PreparedGraph(graph, takes_dense_layers=True)

    def run(*args: Any) -> Any:
        with state.using(knobs):
            return prepared(*args)

    return run
