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
    """A convolution, its bias, and perhaps a ReLU and a pool. A pool's winners stand for both."""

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
    """Batch norm on the batch's own statistics, and perhaps a ReLU."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Any, bias: Any, details: dict[str, Any], has_relu: bool
    ) -> Tensor:
        images = pixels.channels_last(x)
        mean, variance = batch_norm.statistics(images)
        if details["mean"] is not None:
            count, momentum = x.numel() // x.shape[1], details["momentum"]
            # As in torch, the running statistics change without their versions counting it.
            details["mean"].data.mul_(1 - momentum).add_(mean, alpha=momentum)
            unbiased = momentum * count / (count - 1)
            details["variance"].data.mul_(1 - momentum).add_(variance, alpha=unbiased)
        inverse = (variance + details["epsilon"]).rsqrt_()
        scale = inverse if weight is None else inverse * weight
        output = batch_norm.normalised(images, mean, scale, bias, 0 if has_relu else -math.inf)
        ctx.save_for_backward(x, weight, output if has_relu else None)
        ctx.statistics = mean, inverse, scale
        ctx.epsilon = details["epsilon"]
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, weight, gate = ctx.saved_tensors
        wanted = ctx.needs_input_grad[:3]
        if is_first_order(gradient):
            found = batch_norm.gradients(gradient, gate, pixels.channels_last(x), *ctx.statistics)
        else:
            gradient = gradient if gate is None else aten.threshold_backward(gradient, gate, 0)
            mean, inverse = (each.float() for each in ctx.statistics[:2])
            found = aten.native_batch_norm_backward(
                gradient,
                x.contiguous(),
                weight,
                None,
                None,
                mean,
                inverse,
                True,
                ctx.epsilon,
                wanted,
            )
        return (
            *(own if asked else None for own, asked in zip(found, wanted, strict=True)),
            None,
            None,
        )
