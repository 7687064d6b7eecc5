"""Direct convolution by oneDNN, in all three passes, whatever torch would have chosen."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ._shape import Geometry, Shape

aten = torch.ops.aten


def channels_last(x: Tensor) -> Tensor:
    """``x`` with its channels innermost: itself, or a copy."""
    if x.dim() < 4:
        return x.contiguous()
    layout = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    count, channels, *size = x.shape
    is_large = count >= torch.get_num_threads() and min(channels, math.prod(size)) >= 16
    if not (is_large and x.is_contiguous()):
        return x.contiguous(memory_format=layout)
    # Shuffling the channels of a one-pixel image is a transposition, and a vectorised one.
    pixels = x.view(count, 1, 1, -1).permute(0, 3, 1, 2)
    return torch.channel_shuffle(pixels, channels).reshape(count, *size, channels).movedim(-1, 1)


def arguments(geometry: Geometry) -> tuple[Any, ...]:
    stride, padding, dilation, groups = geometry
    return stride, padding, dilation, False, (0,) * len(stride), groups


def _chosen_by_torch(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    backend = torch._C._select_conv_backend(x, weight, None, *arguments(geometry), None)
    return backend == torch._C._ConvBackend.Mkldnn  # type: ignore[attr-defined,no-any-return]


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Any:
    stride, padding, dilation, groups = geometry
    return aten.mkldnn_convolution(x, weight, bias, padding, stride, dilation, groups)


def backward(
    gradient: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, wanted: tuple[bool, bool, bool]
) -> list[Any]:
    """The gradients of the input, the weight and the bias, each if it is ``wanted``."""
    if not _chosen_by_torch(x, weight, geometry):
        # torch picks a backend anew for this pass, but oneDNN's own layout leaves it no choice.
        gradient = gradient.contiguous().to_mkldnn()
        x = x.contiguous().to_mkldnn()
    gradients = aten.convolution_backward(
        gradient, x, weight, [len(weight)], *arguments(geometry), wanted
    )
    return [
        each.to_dense() if asked else None for each, asked in zip(gradients, wanted, strict=True)
    ]


class DirectConvolution(torch.autograd.Function):
    """oneDNN's convolution, for the backward pass too."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
    ) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        return forward(x, weight, bias, geometry)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        return *backward(gradient, x, weight, ctx.geometry, ctx.needs_input_grad[:3]), None


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Any:
    """With autograd."""
    geometry = shape.geometry
    if torch.is_grad_enabled() and not _chosen_by_torch(x, weight, geometry):
        return DirectConvolution.apply(x, weight, bias, geometry)  # type: ignore[no-untyped-call]
    return forward(x, weight, bias, geometry)
