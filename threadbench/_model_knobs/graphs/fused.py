"""The fused steps of training, each as one node of autograd's graph.

A backward pass that is itself differentiated, or batched, is made of torch's own operators.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...kernels import _direct
from ...kernels._native import batch_norm, operands, pixels
from ...kernels._native.layers import CompiledLayer
from ...kernels._native.operands import IN_ORDER, Epilogue
from ...kernels._shape import Shape
from .. import state
from .private_images import gradient_in, is_first_order

aten = torch.ops.aten


class ConvPlan(NamedTuple):
    """A compiled convolution, the steps that follow it, and the layouts of its gradients."""

    layer: CompiledLayer
    shape: Shape
    has_relu: bool
    has_pool: bool
    x_layout: torch.memory_format
    weight_layout: torch.memory_format


def _unpooled(gradient: Tensor, winners: Tensor, sizes: tuple[int, ...]) -> Tensor:
    if is_first_order(gradient):
        return pixels.unpool(gradient, winners, sizes)
    count, channels, height, width = sizes
    corners = torch.stack([torch.where(winners == at, gradient, 0) for at in range(4)], 2)
    spread = functional.pixel_shuffle(
        corners.reshape(count, 4 * channels, height // 2, width // 2), 2
    )
    return functional.pad(spread, (0, width % 2, 0, height % 2))


class FusedConvolution(torch.autograd.Function):
    """A convolution with its bias, and optionally a ReLU and a max pool, as one autograd node.

    With a pool, the saved positions of the maxima (``winners``) give the gradients of both the pool
    and the ReLU.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, plan: ConvPlan) -> Tensor:
        steps = Epilogue(shift=None if bias is None else bias.contiguous(), pool=plan.has_pool)
        steps.low = 0 if plan.has_relu else -math.inf
        steps.winners = operands.empty_winners(plan.shape.output) if plan.has_pool else None
        output = plan.layer.finished(x, weight, plan.shape, steps, not ctx.needs_input_grad[1])
        gate = output if plan.has_relu and not plan.has_pool else None
        ctx.save_for_backward(x, weight, gate, steps.winners)
        ctx.plan = plan
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, weight, gate, winners = ctx.saved_tensors
        plan, wanted = ctx.plan, ctx.needs_input_grad[:3]
        shape = plan.shape
        if winners is not None:
            gradient = _unpooled(gradient, winners, shape.output)
        found = None
        if is_first_order(gradient):
            found = plan.layer.gradients(gradient, x, weight, shape, wanted, gate)
        if found is None:
            if gate is not None:
                gradient = aten.threshold_backward(gradient, gate, 0)
            options = shape.weight[:1], *_direct.arguments(shape.geometry), wanted
            with state.using(None):
                found = aten.convolution_backward(gradient, x, weight, *options)
        layouts = plan.x_layout, plan.weight_layout, IN_ORDER
        each = zip(found, layouts, wanted, strict=True)
        return *(gradient_in(own, layout) if asked else None for own, layout, asked in each), None


class FusedBatchNorm(torch.autograd.Function):
    """Batch norm on the batch's own statistics, then perhaps a residual, then perhaps a clamp."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, residual: Any, weight: Any, bias: Any, options: batch_norm.Options
    ) -> Tensor:
        addend = None if residual is None else pixels.channels_last(residual)
        # As in torch, the running statistics change without their versions counting it.
        output, ctx.statistics = batch_norm.forward(
            pixels.channels_last(x), addend, weight, bias, options
        )
        ctx.clamps = options.low > -math.inf or options.high < math.inf
        # Stock saves a ReLU's output too. After any other clamp, the program may change it.
        ctx.save_for_backward(x, weight, output if options.is_relu else None)
        ctx.options, ctx.has_residual = options, residual is not None
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, weight, output = ctx.saved_tensors
        wanted, options, statistics = ctx.needs_input_grad[:4], ctx.options, ctx.statistics
        found: tuple[Any, ...]
        if is_first_order(gradient):
            gate = output if ctx.has_residual else None  # without one, it is worked out from x
            found = batch_norm.gradients(
                gradient, pixels.channels_last(x), statistics, gate, options
            )
        else:
            if ctx.clamps:
                output = batch_norm.unclamped(x, statistics) if output is None else output
                gradient = aten.hardtanh_backward(gradient, output, options.low, options.high)
            saved = statistics[batch_norm.MEAN], statistics[batch_norm.INVERSE]
            d_x, *others = aten.native_batch_norm_backward(
                *(gradient, x.contiguous(), weight, None, None, *saved),
                *(True, options.epsilon, (wanted[0], *wanted[2:])),
            )
            found = d_x, gradient, *others
        return *(own if asked else None for own, asked in zip(found, wanted, strict=True)), None
