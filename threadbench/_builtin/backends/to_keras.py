"""A torch module as a Keras model with the same weights, so that each model has one definition.

Images have their channels last there, as those runtimes prefer on a CPU.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch
from keras import layers, ops
from torch import Tensor, fx, nn

from threadbench._errors import Unsupported

_ZEROS = {"kernel_initializer": "zeros"}  # drawing weights only to replace them takes seconds


def _two(value: Any) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else tuple(value)


def channels_last(tensor: Tensor) -> Any:
    return np.ascontiguousarray((tensor.movedim(1, -1) if tensor.dim() == 4 else tensor).detach())


def as_torch(array: Any) -> Tensor:
    tensor = torch.from_numpy(np.array(array))
    return tensor.movedim(-1, 1) if tensor.dim() == 4 else tensor


def _loaded(layer: Any, x: Any, *weights: Tensor | None) -> Any:
    output = layer(x)
    layer.set_weights([each.detach().numpy() for each in weights if each is not None])
    return output


def _padded(x: Any, rows: tuple[int, int], columns: tuple[int, int], value: float = 0.0) -> Any:
    widths = ((0, 0), rows, columns, (0, 0))
    return ops.pad(x, widths, constant_values=value) if any(rows + columns) else x


def _conv(conv: nn.Conv2d, x: Any) -> Any:
    if isinstance(conv.padding, str) or conv.padding_mode != "zeros":
        raise NotImplementedError
    reach = [step * (size - 1) for step, size in zip(conv.dilation, conv.kernel_size, strict=True)]
    same = max(conv.stride) == 1 and reach == [2 * each for each in conv.padding]
    x = x if same else _padded(x, _two(conv.padding[0]), _two(conv.padding[1]))
    shared = {
        "kernel_size": conv.kernel_size,
        "strides": conv.stride,
        "padding": "same" if same else "valid",
        "dilation_rate": conv.dilation,
        "use_bias": conv.bias is not None,
    }
    if 1 < conv.groups == conv.in_channels == conv.out_channels:
        return _loaded(
            layers.DepthwiseConv2D(**shared), x, conv.weight.permute(2, 3, 0, 1), conv.bias
        )
    layer = layers.Conv2D(conv.out_channels, groups=conv.groups, **shared, **_ZEROS)
    return _loaded(layer, x, conv.weight.permute(2, 3, 1, 0), conv.bias)


def _linear(linear: nn.Linear, x: Any) -> Any:
    layer = layers.Dense(linear.out_features, use_bias=linear.bias is not None, **_ZEROS)
    return _loaded(layer, x, linear.weight.t(), linear.bias)


def _norm(norm: nn.BatchNorm2d, x: Any) -> Any:
    layer = layers.BatchNormalization(epsilon=norm.eps, center=norm.affine, scale=norm.affine)
    return _loaded(layer, x, norm.weight, norm.bias, norm.running_mean, norm.running_var)


def _pool(pool: nn.MaxPool2d | nn.AvgPool2d, x: Any) -> Any:
    window = _two(pool.kernel_size)
    stride = _two(pool.stride)
    edges = []
    for size, span, step, edge in zip(
        x.shape[1:3], window, stride, _two(pool.padding), strict=True
    ):
        over = -(size + 2 * edge - span) % step if pool.ceil_mode else 0
        edges.append((edge, edge + over))
    rows, columns = edges
    if isinstance(pool, nn.MaxPool2d):
        return layers.MaxPooling2D(window, stride)(_padded(x, rows, columns, -np.inf))
    return layers.AveragePooling2D(window, stride)(_padded(x, rows, columns))


def _adaptive(pool: nn.AdaptiveAvgPool2d, x: Any) -> Any:
    """Translate adaptive average pooling to Keras.

    torch's windows may overlap, so each axis is multiplied by a matrix of their weights.
    """
    if _two(pool.output_size) == (1, 1):
        return layers.GlobalAveragePooling2D(keepdims=True)(x)
    sums = ("bhwc,ho->bowc", "bhwc,wo->bhoc")
    for size, wanted, pattern in zip(x.shape[1:3], _two(pool.output_size), sums, strict=True):
        if size != wanted:
            shares = nn.functional.adaptive_avg_pool1d(torch.eye(size), wanted).numpy()
            x = layers.Lambda(lambda y, p=pattern, s=shares: ops.einsum(p, y, s))(x)
    return x


def _flatten(flatten: nn.Flatten, x: Any) -> Any:
    return layers.Flatten()(ops.moveaxis(x, -1, 1) if len(x.shape) == 4 else x)


def _joined(parts: list[Any], dim: int = 0) -> Any:
    return ops.concatenate(list(parts), (0, 3, 1, 2)[dim] if len(parts[0].shape) == 4 else dim)


_LAYERS: dict[type, Callable[[Any, Any], Any]] = {
    nn.Conv2d: _conv,
    nn.Linear: _linear,
    nn.BatchNorm2d: _norm,
    nn.MaxPool2d: _pool,
    nn.AvgPool2d: _pool,
    nn.AdaptiveAvgPool2d: _adaptive,
    nn.Flatten: _flatten,
    nn.ReLU: lambda _, x: ops.relu(x),
    nn.ReLU6: lambda _, x: ops.relu6(x),
    nn.Dropout: lambda dropout, x: layers.Dropout(dropout.p)(x),
}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {operator.add: ops.add, torch.cat: _joined}


def translated(backend: str, module: nn.Module, example: Tensor) -> Any:
    whole = nn.Sequential(module)
    try:
        graph = fx.symbolic_trace(whole).graph
    except Exception as error:  # tracing runs the model's own code, on stand-ins for tensors
        raise Unsupported(f"{backend} runs only plain networks of layers: {error}") from error
    values: dict[fx.Node, Any] = {}
    source = keras.Input(channels_last(example[:1]).shape[1:])
    for node in graph.nodes:
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
        layer = whole.get_submodule(node.target) if node.op == "call_module" else None
        name = type(layer).__name__ if layer else getattr(node.target, "__name__", node.target)
        try:
            if node.op == "placeholder":
                values[node] = source
            elif node.op == "output":
                output = args[0]
            elif type(layer) in _LAYERS:
                values[node] = _LAYERS[type(layer)](layer, *args)
            elif node.op == "call_function" and node.target in _FUNCTIONS:
                values[node] = _FUNCTIONS[node.target](*args, **kwargs)
            else:
                raise NotImplementedError
        except NotImplementedError:
            raise Unsupported(f"this model's {name} has no translation for {backend}") from None
    return keras.Model(source, output)
