"""Recognising the graph nodes that the rewrite supports, however a model spells the calls."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.nn import functional

from ...kernels import _torch_private as private
from ..stretches.lowering import function_of


class Kind(Enum):
    """The kind of operation that a call performs.

    The first five can be fused into one kernel call, and are in the order in which it applies them.
    """

    CONVOLUTION = 0
    NORM = 1
    ADD = 2
    CLAMP = 3
    POOL = 4
    OTHER = 5  # it works on any layout, and returns new images or its first operand
    IDENTITY = 6


class Call(NamedTuple):
    """A graph node that has been recognised. ``details`` holds its kind's arguments, by name."""

    kind: Kind
    function: Callable[..., Any]
    in_place: bool
    details: dict[str, Any]


Reading = tuple[Kind, bool, dict[str, Any]] | None


def _convolution(input: Any, weight: Any, *more: Any, **others: Any) -> Reading:
    return Kind.CONVOLUTION, False, {}


def _batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Reading:
    names = ("mean", "variance", "weight", "bias", "training", "momentum", "epsilon")
    values = (running_mean, running_var, weight, bias, training, momentum, eps)
    return (
        (Kind.NORM, False, dict(zip(names, values, strict=True)))
        if type(training) is bool
        else None
    )


def _adding(in_place: bool) -> Callable[..., Reading]:
    def read(*args: Any, **kwargs: Any) -> Reading:
        is_plain = len(args) == 2 and not kwargs and all(isinstance(x, fx.Node) for x in args)
        return Kind.ADD if is_plain else Kind.OTHER, in_place, {}

    return read


def _hardtanh(input: Any, min_val: Any = -1.0, max_val: Any = 1.0, inplace: Any = False) -> Reading:
    is_plain = {type(min_val), type(max_val)} <= {int, float} and min_val <= max_val
    return Kind.CLAMP if is_plain else Kind.OTHER, inplace, {"low": min_val, "high": max_val}


def _clamping(high: float, in_place: bool = False) -> Callable[..., Reading]:
    return lambda input, inplace=in_place: _hardtanh(input, 0, high, inplace)


def _is_all(value: Any, number: int) -> bool:
    values = value if isinstance(value, list | tuple) else [value]
    return 0 < len(values) <= 2 and all(type(each) is int and each == number for each in values)


def _max_pool(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    return_indices: Any = False,
) -> Reading:
    if return_indices is not False:
        return None
    halves = _is_all(kernel_size, 2) and (not stride or _is_all(stride, 2))
    is_plain = halves and _is_all(padding, 0) and _is_all(dilation, 1)
    return Kind.POOL if is_plain else Kind.OTHER, False, {"rounds_up": ceil_mode}


def _dropout(input: Any, p: Any = 0.5, training: Any = True, inplace: Any = False) -> Reading:
    is_off = training is False and type(p) in (int, float) and 0 <= p <= 1
    return (Kind.IDENTITY, False, {}) if is_off else None


def _pad(input: Any, pad: Any, mode: Any = "constant", value: Any = None) -> Reading:
    return (Kind.OTHER, False, {}) if mode == "constant" and len(pad) <= 4 else None


def _activation(input: Any, inplace: Any = False) -> Reading:
    return Kind.OTHER, inplace, {}


def _with_a_slope(input: Any, slope: Any = None, inplace: Any = False, **named: Any) -> Reading:
    return Kind.OTHER, inplace, {}


def _other(in_place: bool) -> Callable[..., Reading]:
    return lambda *args, **kwargs: (Kind.OTHER, in_place, {})


_RETURNING_NEW_IMAGES = (
    *(operator.mul, operator.sub, operator.truediv, torch.mul, Tensor.mul, torch.cat),
    *(torch.sigmoid, torch.tanh, Tensor.sigmoid, Tensor.tanh, functional.gelu),
    *(functional.avg_pool2d, functional.adaptive_avg_pool2d, functional.interpolate),
    torch.conv_transpose2d,
)
_READERS: dict[Any, Callable[..., Reading]] = {
    torch.conv2d: _convolution,
    functional.batch_norm: _batch_norm,
    **dict.fromkeys([operator.add, torch.add, Tensor.add], _adding(False)),
    **dict.fromkeys([operator.iadd, Tensor.add_], _adding(True)),
    **dict.fromkeys([functional.relu, torch.relu, Tensor.relu], _clamping(math.inf)),
    **dict.fromkeys([torch.relu_, Tensor.relu_], _clamping(math.inf, in_place=True)),
    functional.relu6: _clamping(6),
    functional.hardtanh: _hardtanh,
    **dict.fromkeys([functional.max_pool2d, torch.max_pool2d], _max_pool),
    **dict.fromkeys([functional.dropout, functional.dropout2d], _dropout),
    **dict.fromkeys([functional.pad, private.native_pad()], _pad),
    **dict.fromkeys([functional.silu, functional.hardswish, functional.hardsigmoid], _activation),
    **dict.fromkeys([functional.leaky_relu, functional.elu], _with_a_slope),
    **dict.fromkeys([operator.imul, Tensor.mul_], _other(True)),
    **dict.fromkeys(_RETURNING_NEW_IMAGES, _other(False)),
}


def read(node: fx.Node) -> Call | None:
    """Return a node as a ``Call``, or None if it is not supported.

    An unsupported node runs unchanged, on the tensors that stock would give it.
    """
    function = function_of(node)
    if not callable(function) or function not in _READERS or "out" in node.kwargs or not node.args:
        return None
    try:
        reading = _READERS[function](*node.args, **node.kwargs)
    except TypeError:
        return None
    if reading is None or type(reading[1]) is not bool:
        return None
    return Call(reading[0], function, reading[1], reading[2])
