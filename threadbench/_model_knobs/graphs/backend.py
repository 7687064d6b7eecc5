"""The backend for ``torch.compile(model, backend="threadbench")``: the graph tier alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from torch import fx
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from ..._errors import unknown
from ..._runtimes.forks import make_forks_safe
from ..._settings.settings import Settings, values
from ...kernels import _torch_private as private
from .. import engine, state
from ..knobs import ModelKnobs
from ..operators import dispatcher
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


def _drops_out(node: fx.Node) -> bool:
    if node.target is functional.scaled_dot_product_attention:
        return bool(node.args[4] if node.args[4:] else node.kwargs.get("dropout_p"))
    is_training = node.args[2] if node.args[2:] else node.kwargs.get("training", True)
    return node.target is functional.dropout and bool(is_training)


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
    if knobs.fuses and any(map(_drops_out, graph.graph.nodes)):
        # Attention draws its mask inside torch, where only the dispatcher reaches. This is never
        # released, and outside our graphs it passes each call on.
        dispatcher.acquire(dispatcher.MASKS)
    prepared = PreparedGraph(graph, takes_dense_layers=True)

    def run(*args: Any) -> Any:
        with state.using(knobs):
            return prepared(*args)

    return run
