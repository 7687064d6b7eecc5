"""Building the graph of an ``nn.Sequential`` directly from its layers, without tracing.

Dynamo takes seconds to import and to trace. torch's own layers need no tracing, since each is one
call of a function. Any other layer, and one with a hook, is called as the program would call it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, fx, nn
from torch.nn import functional

from ...kernels import _torch_private as private
from ..operators.tensors import is_float32
from .prepared import PreparedGraph

_OPERAND = "operand"  # in a description, the place of a tensor or a layer that each call supplies
# For each layer class: its function's name, and the attributes that follow the images as arguments.
_CALLS: dict[type, tuple[str, str]] = {
    nn.Conv2d: ("conv2d", "weight bias stride padding dilation groups"),
    nn.BatchNorm2d: ("batch_norm", "running_mean running_var weight bias training momentum eps"),
    nn.ReLU: ("relu", "inplace"),
    nn.ReLU6: ("hardtanh", "min_val max_val inplace"),
    nn.Hardtanh: ("hardtanh", "min_val max_val inplace"),
    nn.LeakyReLU: ("leaky_relu", "negative_slope inplace"),
    nn.SiLU: ("silu", "inplace"),
    nn.Hardswish: ("hardswish", "inplace"),
    nn.MaxPool2d: ("max_pool2d", "kernel_size stride padding dilation ceil_mode return_indices"),
    nn.AvgPool2d: (
        "avg_pool2d",
        "kernel_size stride padding ceil_mode count_include_pad divisor_override",
    ),
    nn.AdaptiveAvgPool2d: ("adaptive_avg_pool2d", "output_size"),
    nn.Dropout: ("dropout", "p training inplace"),
    nn.Dropout2d: ("dropout2d", "p training inplace"),
}
_FORWARDS = {
    kind: kind.forward  # type: ignore[attr-defined]
    for kind in (*_CALLS, nn.Sequential)
    if kind.forward.__code__.co_filename.startswith(nn.__path__[0])  # type: ignore[attr-defined]
}
_NAMES = {kind: names.split() for kind, (_, names) in _CALLS.items()}


class _Layer(NamedTuple):
    """The function that one layer calls, and its arguments other than tensors.

    ``counts_batch`` marks a batch norm in training, which also increments ``num_batches_tracked``.
    """

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    counts_batch: bool = False


def _call_layer(images: Any, layer: nn.Module) -> Any:
    return layer(images)


def _is_as_torch_wrote_it(module: nn.Module) -> bool:
    kind = type(module)
    is_patched = kind.forward is not _FORWARDS.get(kind) or "forward" in vars(module)
    return not (is_patched or private.has_hooks(module) or private.is_compiled(module))


def _is_one_call(layer: Any) -> bool:
    if type(layer) is nn.Conv2d:
        return bool(layer.padding_mode == "zeros")
    if type(layer) is nn.BatchNorm2d:
        return bool(layer.track_running_stats and layer.momentum is not None) and (
            layer.running_mean is not None and layer.num_batches_tracked is not None
        )
    return True


def _describe(module: nn.Module, layers: list[_Layer], operands: list[Any]) -> None:
    for layer in private.children(module):
        kind = type(layer)
        is_known = layer is not None and kind in _FORWARDS and _is_as_torch_wrote_it(layer)
        # Only after a convolution is it certain that a batch norm gets images that it accepts.
        has_images = bool(layers) and layers[-1].function is not _call_layer
        if is_known and kind is nn.Sequential:
            _describe(layer, layers, operands)  # type: ignore[arg-type]
        elif is_known and _is_one_call(layer) and (has_images or kind is nn.Conv2d):
            arguments = []
            for name in _NAMES[kind]:
                value = getattr(layer, name)
                is_operand = isinstance(value, Tensor | list)
                operands += [value] if is_operand else []
                arguments.append(_OPERAND if is_operand else value)
            counts = kind is nn.BatchNorm2d and layer.training  # type: ignore[union-attr]
            operands += [layer.num_batches_tracked] if counts else []  # type: ignore[union-attr]
            layers.append(_Layer(getattr(functional, _CALLS[kind][0]), tuple(arguments), counts))
        else:
            operands.append(layer)
            layers.append(_Layer(_call_layer, (_OPERAND,)))


@functools.lru_cache(maxsize=256)
def _graph(layers: tuple[_Layer, ...]) -> Callable[..., Any] | None:
    graph = fx.Graph()
    images = graph.placeholder("images")
    count = sum(layer.arguments.count(_OPERAND) + layer.counts_batch for layer in layers)
    operands = iter([graph.placeholder(f"operand_{number}") for number in range(count)])
    for function, described, counts_batch in layers:
        arguments = [next(operands) if each is _OPERAND else each for each in described]
        if counts_batch:
            graph.call_method("add_", (next(operands), 1))
        images = graph.call_function(function, (images, *arguments))
    graph.output(images)
    has_convolution = any(layer.function is functional.conv2d for layer in layers)
    return PreparedGraph(fx.GraphModule(nn.Module(), graph)) if has_convolution else None


def _described(module: nn.Module) -> tuple[tuple[_Layer, ...], list[Any]] | None:
    if type(module) is not nn.Sequential or not _is_as_torch_wrote_it(module):
        return None
    layers: list[_Layer] = []
    operands: list[Any] = []
    _describe(module, layers, operands)
    return tuple(layers), operands


def needs_no_tracing(module: nn.Module) -> bool:
    """Return whether a module's convolutions are all ``Conv2d``, bare or in ``Sequential``."""
    if type(module) is nn.Sequential:
        return all(needs_no_tracing(each) for each in private.children(module) if each is not None)
    return type(module) is nn.Conv2d or not any(each.dim() == 4 for each in module.parameters())


def graph_of(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Callable[[], Any] | None:
    """Return a function that runs this call as a graph, if it is a ``Sequential`` on images."""
    if kwargs or len(args) != 1 or not is_float32(args[0]) or args[0].dim() != 4:
        return None
    if (described := _described(module)) is None:
        return None
    layers, operands = described
    graph = _graph(layers)
    return graph and functools.partial(graph, args[0], *operands)
