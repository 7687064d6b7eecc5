"""The compiled convolutions as nodes of torch's autograd."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .. import _direct
from .._shape import Shape
from . import convolution, operands

_THIN_PATCH = 64  # values. With more, oneDNN's gradients are quicker than im2col's


@dataclass
class Call:
    """One convolution's sizes, and how a ReLU that was fused into it hands over its gradient."""

    kernel: convolution.Kernel
    shape: Shape
    gates: list[Tensor] = field(default_factory=list)  # the ReLU's output, during a backward pass


def is_first_order(gradient: Tensor) -> bool:
    """Whether a backward pass may leave torch's operators: nothing is recording or batching it."""
    return not torch.is_grad_enabled() and operands.is_plain(gradient)


def _compiled_gradients(
    call: Call, gradient: Tensor, gate: Tensor | None, saved: Any, wanted: Any
) -> list[Tensor | None]:
    x, weight = saved
    d_x = d_weight = d_bias = None
    if wanted[1] or wanted[2]:
        d_weight, d_bias = call.kernel.filter_gradient(call.shape, gradient, x, gate, wanted[2])
    if wanted[0]:
        d_x = operands.empty_images(call.shape.input)
        call.kernel.data_gradient(call.shape, gradient, weight, gate, d_x)
    return [d_x, d_weight if wanted[1] else None, d_bias]


class CompiledConvolution(torch.autograd.Function):
    """It saves what torch's own does, and ``forward`` leaves its output to be filled in."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, call: Call) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.call = call
        return operands.empty_images(call.shape.output)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        call = ctx.call
        wanted = ctx.needs_input_grad[:3]
        shape = call.shape
        gate = call.gates.pop() if call.gates else None
        is_thin = math.prod(shape.weight[1:]) <= _THIN_PATCH and not wanted[0]
        if is_first_order(gradient) and (call.kernel is convolution.WINOGRAD or is_thin):
            return *_compiled_gradients(call, gradient, gate, ctx.saved_tensors, wanted), None
        if gate is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, gate, 0)
        arguments = (shape.weight[:1], *_direct.arguments(shape.geometry), wanted)
        return *torch.ops.aten.convolution_backward(gradient, *ctx.saved_tensors, *arguments), None


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def unfilled_output(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    """A convolution's output, with its place in the graph but as yet no values."""
    if needs_gradient(x, weight, bias):
        return CompiledConvolution.apply(x, weight, bias, call)  # type: ignore[no-untyped-call]
    return operands.empty_images(call.shape.output)


@dataclass(frozen=True)
class Differentiable:
    """A compiled kernel as a function with autograd."""

    kernel: convolution.Kernel

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Any:
        output = unfilled_output(Call(self.kernel, shape), x, weight, bias)
        self.kernel.forward(shape, x, weight, bias, output, keep=not output.requires_grad)
        return output


WINOGRAD = Differentiable(convolution.WINOGRAD)
IM2COL = Differentiable(convolution.IM2COL)
