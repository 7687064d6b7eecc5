"""ReLU and pooling in autograd's graph, when their outputs are filled in later.

The graph has stock's shape, so hooks and a second consumer get stock's gradients. A ReLU leaves its
gradient to a neighbour's kernel only when the tensor between the two was never seen by anyone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...kernels._native import operands, pixels
from ...kernels._native.autograd import Call, is_first_order


@dataclass
class Delegation:
    """Who applies a ReLU's gradient, if it does not itself. Decided when its chain is closed."""

    convolution: Call | None = None
    to_pool: bool = False


class FusedRelu(torch.autograd.Function):
    """Its output has no values yet."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, in_place: bool, delegation: Delegation) -> Tensor:
        if in_place:
            ctx.mark_dirty(images)
        output = images if in_place else operands.empty_images(images.shape)
        ctx.save_for_backward(output)
        ctx.delegation = delegation
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        delegation = ctx.delegation
        if delegation.convolution:
            delegation.convolution.gates.append(ctx.saved_tensors[0])
        elif not delegation.to_pool:
            gradient = torch.ops.aten.threshold_backward(gradient, ctx.saved_tensors[0], 0)
        return gradient, None, None


class FusedPool(torch.autograd.Function):
    """Its output has no values yet, nor has ``winners``."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, winners: Tensor) -> Tensor:
        ctx.save_for_backward(winners)
        ctx.sizes = tuple(images.shape)
        return operands.empty_images(operands.pooled(images.shape))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (winners,) = ctx.saved_tensors
        if is_first_order(gradient):
            return pixels.unpool(gradient, winners, ctx.sizes), None
        count, channels, height, width = ctx.sizes
        corners = torch.stack([torch.where(winners == at, gradient, 0) for at in range(4)], 2)
        merged = corners.reshape(count, 4 * channels, height // 2, width // 2)
        spread = torch.nn.functional.pixel_shuffle(merged, 2)
        return torch.nn.functional.pad(spread, (0, width % 2, 0, height % 2)), None
