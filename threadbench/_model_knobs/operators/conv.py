"""The ``conv`` knob: which algorithm each convolution gets, in both passes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...kernels import _algorithms, _direct, _shape
from ...kernels._algorithms import Algorithm
from ...kernels._native import gemm, library
from ...kernels._native.operands import IN_ORDER
from ...kernels._shape import Shape
from ...kernels._torch_private import base_of, conv_backend, conv_layout
from .tensors import copied, has_layout, is_ordinary, needs_gradient


class ConvCall(NamedTuple):
    """One convolution's operands and checked sizes."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    shape: Shape

    def algorithm(self, asked: str) -> Algorithm | None:
        dtype = torch.float32 if self.is_widened else self.x.dtype
        return _algorithm_for(asked, self.shape, dtype, needs_gradient(self.weight))

    @property
    def is_widened(self) -> bool:
        """Whether the call runs in float32, as torch has no faster product for its 16-bit type."""
        is_narrow = self.x.dtype in (torch.bfloat16, torch.float16) and library.is_available()
        return is_narrow and not gemm.is_quicker_in_torch(self.x.dtype, self.x.numel())

    def stock_layout(self) -> torch.memory_format:
        """Return the layout that stock gives the result, and the input and weight gradients."""
        x, weight = self.x, self.weight
        if has_layout(x, IN_ORDER) and has_layout(weight, IN_ORDER):
            return IN_ORDER
        return conv_layout(
            x, weight, conv_backend(x, weight, _direct.arguments(self.shape.geometry))
        )


@lru_cache(maxsize=4096)
def _algorithm_for(asked: str, shape: Shape, dtype: torch.dtype, trained: bool) -> Algorithm | None:
    return _algorithms.for_layer(asked, shape, str(dtype).removeprefix("torch."), trained)


def parsed(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> ConvCall | None:
    """Return a ``ConvCall`` for a convolution's arguments, or None to leave the call to torch.

    Invalid calls are left to torch too, so that it raises its own error.
    """
    for operand in (input, weight) if bias is None else (input, weight, bias):
        if not is_ordinary(operand) or operand.dtype is not input.dtype:
            return None
    sizes, weight_sizes = tuple(input.shape), tuple(weight.shape)
    if not input.is_floating_point() or 0 in sizes or 0 in weight_sizes:
        return None
    if bias is not None and bias.shape != weight_sizes[:1]:
        return None
    if len(sizes) == 3 and not has_layout(weight, IN_ORDER):  # stock's strides then vary
        return None
    try:
        shape = _shape.checked(sizes, weight_sizes, stride, padding, dilation, groups)
    except (TypeError, ValueError):  # such as more padding on one side than on the other
        return None
    return ConvCall(input, weight, bias, shape)


def as_stock_gives(result: Tensor, layout: torch.memory_format) -> Tensor:
    """Return a result with stock's strides, copying it if they differ or if it is a view."""
    is_right = has_layout(result, layout) and base_of(result) is result
    return result if is_right else copied(result, layout)


def _operands(call: ConvCall, *tensors: Tensor | None) -> Sequence[Tensor | None]:
    return (
        [None if t is None else t.detach().float() for t in tensors] if call.is_widened else tensors
    )


def forward(call: ConvCall, algorithm: Algorithm) -> Tensor | None:
    output = algorithm.layer.forward(*_operands(call, *call[:3]), call.shape)
    return None if output is None else as_stock_gives(output.to(call.x.dtype), call.stock_layout())


def gradients(
    gradient: Tensor, call: ConvCall, algorithm: Algorithm, wanted: Sequence[bool]
) -> tuple[Tensor | None, ...] | None:
    fits = is_ordinary(gradient) and gradient.dtype is call.x.dtype
    if not fits or gradient.shape != call.shape.output:
        return None
    operands = _operands(call, gradient, call.x, call.weight)
    found = algorithm.layer.gradients(*operands, call.shape, wanted)
    if found is None and call.is_widened:
        found = _direct.gradients(*operands, call.shape, wanted)  # type: ignore[call-arg, arg-type]
    if found is None:
        return None
    layout = call.stock_layout()
    layouts = layout, layout, IN_ORDER
    return tuple(
        as_stock_gives(each.to(gradient.dtype), own) if is_wanted else None
        for each, own, is_wanted in zip(found, layouts, wanted, strict=True)
    )
