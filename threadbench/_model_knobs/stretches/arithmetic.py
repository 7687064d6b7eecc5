"""Lowering elementwise operators, sums and normalisations to operations that kernels can fuse."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...kernels._native.jobs import FLOATS, Operation
from .like_stock import like
from .recording import Recording
from .strides import dense_strides
from .values import Value, require
from .views import axis_of, by_name, squeeze

Lowering = Callable[..., Any]
# A recipe gets a function that records one operation, and then the call's own arguments.
Recipe = Callable[..., Value]


def _number(given: Any) -> float:
    require(type(given) in (int, float) and not math.isnan(given))
    return float(given)


def _elementwise(stock: Callable[..., Any], recipe: Recipe, operands: int = 1) -> Lowering:
    """Return the lowering of an elementwise operator, whose operations ``recipe`` records.

    ``stock`` is run on the first ``operands`` arguments to find the result's type and strides.
    """

    def lower(r: Recording, *args: Any, inplace: bool = False, **options: Any) -> Any:
        require(len(args) >= operands and any(isinstance(x, Value) for x in args[:operands]))
        likeness = like(stock, *args[:operands])

        def apply(operation: Operation, *sources: Any, x: float = 0, y: float = 0) -> Value:
            return r.apply(operation, *sources, constants=(x, y))

        result = recipe(apply, *args, **options)
        writer = r.operations[-1]
        if likeness.dtype is not torch.float32:  # only the last of its operations rounds
            require(likeness.dtype in FLOATS and writer.result is result)
            result.buffer.dtype = likeness.dtype
        return result.as_new(likeness.strides(result.sizes))

    return lower


def _one(operation: Operation) -> Recipe:
    return lambda apply, x, inplace=False: apply(operation, x)


def _two(operation: Operation) -> Recipe:
    return lambda apply, x, other: apply(operation, x, other)


def _hardtanh(apply: Any, x: Value, min_val: Any = -1.0, max_val: Any = 1.0, _: Any = False) -> Any:
    require(_number(min_val) <= _number(max_val))
    return apply(Operation.CLAMP, x, x=min_val, y=max_val)


def _clamp(apply: Any, x: Value, min: Any = None, max: Any = None) -> Any:
    require(min is not None or max is not None)
    return _hardtanh(apply, x, -math.inf if min is None else min, math.inf if max is None else max)


def _hardsigmoid(apply: Any, x: Value, _: Any = False) -> Any:
    return apply(Operation.MULTIPLY, _hardtanh(apply, apply(Operation.ADD, x, 3), 0, 6), 1 / 6)


def _hardswish(apply: Any, x: Value, _: Any = False) -> Any:
    return apply(Operation.MULTIPLY, x, _hardsigmoid(apply, x))


def _leaky_relu(apply: Any, x: Value, negative_slope: Any = 0.01, _: Any = False) -> Any:
    return apply(Operation.LEAKY_RELU, x, x=_number(negative_slope))


def _gelu(apply: Any, x: Value, approximate: Any = "none") -> Any:
    require(approximate in ("none", "tanh"))
    return apply(Operation.GELU if approximate == "none" else Operation.GELU_TANH, x)


def _rsqrt(apply: Any, x: Value) -> Any:
    return apply(Operation.DIVIDE, 1, apply(Operation.SQRT, x))


def _power(apply: Any, x: Value, exponent: Any) -> Any:
    require(isinstance(x, Value) and _number(exponent) in (2, 3))
    square = apply(Operation.MULTIPLY, x, x)
    return square if exponent == 2 else apply(Operation.MULTIPLY, square, x)


def _where(apply: Any, condition: Any, x: Any, other: Any) -> Any:
    require(isinstance(condition, Value) and condition.dtype is torch.bool)
    return apply(Operation.SELECT, condition, x, other)


def _masked_fill(apply: Any, x: Value, mask: Any, value: Any) -> Any:
    require(abs(_number(value)) in (math.inf, 0) or abs(value) <= torch.finfo(x.dtype).max)
    return _where(apply, mask, value, x)


def _filled(x: Tensor, mask: Tensor) -> Tensor:
    return x.masked_fill(mask, 0)


def _axes(x: Value, dim: Any) -> list[int]:
    axes = [axis_of(x, each) for each in (dim if isinstance(dim, tuple | list) else [dim])]
    require(axes and len(set(axes)) == len(axes) and x.dtype in FLOATS)
    return axes


def summing(operation: Operation) -> Lowering:
    def lower(r: Recording, x: Value, dim: Any, keepdim: Any = False) -> Value:
        axes = _axes(x, dim)
        result = r.along(operation, x, axes, x.dtype)
        result = result if keepdim else squeeze(r, result, axes)
        return result.as_new(dense_strides(result.sizes))

    return lower


def _softmax(r: Recording, x: Value, dim: Any, _stacklevel: Any = 3, dtype: Any = None) -> Value:
    require(type(_stacklevel) is int)
    x = r.cast(x, dtype or x.dtype)
    return r.along(Operation.SOFTMAX, x, _axes(x, dim), x.dtype).as_new(dense_strides(x.sizes))


def _last_axes(x: Value, shape: Sequence[Any], *weights: Any) -> list[int]:
    require(0 < len(shape) <= len(x.sizes) and tuple(shape) == x.sizes[-len(shape) :])
    for each in weights:
        require(each is None or (each.sizes == tuple(shape) and each.dtype is x.dtype))
    return _axes(x, list(range(-len(shape), 0)))


def _weighted(r: Recording, x: Value, weight: Any, bias: Any, dtype: torch.dtype) -> Value:
    x = x if weight is None else r.apply(Operation.MULTIPLY, x, weight)
    return r.cast(x if bias is None else r.apply(Operation.ADD, x, bias), dtype)


def _layer_norm(
    r: Recording,
    x: Value,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
) -> Value:
    axes = _last_axes(x, normalized_shape, weight, bias)
    normal = r.along(Operation.NORMALIZE, x, axes, torch.float32, _number(eps))
    return _weighted(r, normal, weight, bias, x.dtype).as_new(dense_strides(x.sizes))


def _rms_over(x: Tensor, axes: int) -> Tensor:
    return functional.rms_norm(x, list(x.shape[-axes:]))


def _rms_norm(
    r: Recording, x: Value, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Value:
    axes = _last_axes(x, normalized_shape, weight)
    require(eps is not None or x.dtype is torch.float32)  # its default differs between versions
    mean = r.along(Operation.MEAN, r.apply(Operation.MULTIPLY, x, x), axes, torch.float32)
    padded = r.apply(Operation.ADD, mean, torch.finfo().eps if eps is None else _number(eps))
    normal = r.apply(Operation.MULTIPLY, x, _rsqrt(r.apply, padded))
    strides = like(_rms_over, x, options=(len(axes),)).strides(x.sizes)
    return _weighted(r, normal, weight, None, x.dtype).as_new(strides)


def _with_unit_statistics(x: Tensor) -> Tensor:
    return functional.batch_norm(x, x.new_zeros(x.shape[1]), x.new_ones(x.shape[1]))


def _batch_norm(
    r: Recording,
    x: Value,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Value:
    """Lower an inference batch norm. Its scale and shift are recomputed on every call."""
    require(training is False and running_mean and running_var and len(x.sizes) > 1)
    for each in (running_mean, running_var, weight, bias):
        require(each is None or (each.sizes == x.sizes[1:2] and each.dtype is x.dtype))
    require(_number(eps) > 0)

    def early(operation: Operation, *sources: Any) -> Value:
        return r.apply(operation, *sources, early=True)

    deviation = early(Operation.SQRT, early(Operation.ADD, running_var, eps))
    scale = early(Operation.DIVIDE, weight or 1, deviation)
    shift = early(Operation.SUBTRACT, bias or 0, early(Operation.MULTIPLY, running_mean, scale))
    ones = (1,) * (len(x.sizes) - 2)
    scale, shift = (each.laid((x.sizes[1], *ones), (1, *ones)) for each in (scale, shift))
    strides = like(_with_unit_statistics, x).strides(x.sizes)
    return _weighted(r, x, scale, shift, x.dtype).as_new(strides)


def _on_sizes(function: Callable[..., Any], on_tensors: Lowering | None = None) -> Lowering:
    """Return the lowering of a Python operator, which a graph may apply to sizes or to tensors."""

    def lower(r: Recording, *args: Any) -> Any:
        if not any(isinstance(each, Value) for each in args):
            return function(*args)
        require(on_tensors)
        return on_tensors(r, *args)  # type: ignore[misc]

    return lower


_RELU = _elementwise(torch.relu, lambda apply, x, _=False: _hardtanh(apply, x, 0, math.inf))
_BY_NAME = {
    "add": _elementwise(operator.add, _two(Operation.ADD), 2),
    "sub": _elementwise(operator.sub, _two(Operation.SUBTRACT), 2),
    "mul": _elementwise(operator.mul, _two(Operation.MULTIPLY), 2),
    "div": _elementwise(operator.truediv, _two(Operation.DIVIDE), 2),
    "pow": _elementwise(torch.square, _power),
    "square": _elementwise(torch.square, lambda apply, x: _power(apply, x, 2)),
    "neg": _elementwise(torch.neg, lambda apply, x: apply(Operation.MULTIPLY, x, -1)),
    "abs": _elementwise(torch.abs, _one(Operation.ABS)),
    "sqrt": _elementwise(torch.sqrt, _one(Operation.SQRT)),
    "rsqrt": _elementwise(torch.rsqrt, _rsqrt),
    "exp": _elementwise(torch.exp, _one(Operation.EXP)),
    "erf": _elementwise(torch.erf, _one(Operation.ERF)),
    "tanh": _elementwise(torch.tanh, _one(Operation.TANH)),
    "sigmoid": _elementwise(torch.sigmoid, _one(Operation.SIGMOID)),
    "relu": _RELU,
    "clamp": _elementwise(torch.relu, _clamp),
    "masked_fill": _elementwise(_filled, _masked_fill, 2),
}
_OPERATORS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div"}
_WITH_AN_OPTION = {  # functions with an ``inplace`` argument: their lowering, and its position
    functional.relu: (_RELU, 1),
    functional.relu6: (_elementwise(functional.relu6, lambda f, x, _=False: _clamp(f, x, 0, 6)), 1),
    functional.hardtanh: (_elementwise(functional.hardtanh, _hardtanh), 3),
    functional.silu: (_elementwise(functional.silu, _one(Operation.SILU)), 1),
    functional.hardswish: (_elementwise(functional.hardswish, _hardswish), 1),
    functional.hardsigmoid: (_elementwise(functional.hardsigmoid, _hardsigmoid), 1),
    functional.leaky_relu: (_elementwise(functional.leaky_relu, _leaky_relu), 2),
}
_IN_PLACE: dict[Any, Lowering] = {
    **by_name(**{f"{name}_": lowering for name, lowering in _BY_NAME.items()}),
    **{getattr(operator, f"i{own}"): _BY_NAME[name] for own, name in _OPERATORS.items()},
}

LOWERINGS: dict[Any, Lowering] = {
    **by_name(**_BY_NAME, sum=summing(Operation.SUM), mean=summing(Operation.MEAN)),
    **{
        getattr(operator, own): _on_sizes(getattr(operator, own), _BY_NAME[name])
        for own, name in (_OPERATORS | {"pow": "pow", "neg": "neg"}).items()
    },
    **{function: _on_sizes(function) for function in (operator.floordiv, operator.mod)},
    **{function: lowering for function, (lowering, _) in _WITH_AN_OPTION.items()},
    **_IN_PLACE,
    torch.where: _elementwise(torch.where, _where, 3),
    functional.gelu: _elementwise(functional.gelu, _gelu),
    **dict.fromkeys([functional.softmax, torch.softmax, Tensor.softmax], _softmax),
    **dict.fromkeys([functional.rms_norm, torch.rms_norm], _rms_norm),
    functional.layer_norm: _layer_norm,
    functional.batch_norm: _batch_norm,
}


def works_in_place(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call that has a lowering changes its first operand."""
    if function not in _WITH_AN_OPTION:
        return function in _IN_PLACE
    place = _WITH_AN_OPTION[function][1]
    return bool(args[place] if len(args) > place else kwargs.get("inplace"))
