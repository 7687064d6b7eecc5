"""Direct convolution by oneDNN, in all three passes, whatever torch would have chosen."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._shape import Geometry, Shape
from ._torch_private import conv_backend, is_onednn

aten = torch.ops.aten


def channels_last(x: Tensor) -> Tensor:
    """Return ``x`` with its channels innermost, copying it if necessary."""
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


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Any:
    """Run a convolution on oneDNN. The bias is made contiguous, as oneDNN ignores its stride."""
    stride, padding, dilation, groups = shape.geometry
    bias = None if bias is None else bias.contiguous()
    return aten.mkldnn_convolution(x, weight, bias, padding, stride, dilation, groups)


def gradients(
    gradient: Tensor, x: Tensor, weight: Tensor, shape: Shape, wanted: Sequence[bool]
) -> list[Any]:
    """Return the gradients of the input, the weight and the bias, with None for any not wanted."""
    options = arguments(shape.geometry)
    if not is_onednn(conv_backend(x, weight, options)):
        # torch picks a backend anew for this pass, but oneDNN's own layout leaves it no choice.
        gradient = gradient.contiguous().to_mkldnn()
        x = x.contiguous().to_mkldnn()
        weight = weight.contiguous()
    found = aten.convolution_backward(gradient, x, weight, [len(weight)], *options, wanted)
    return [each.to_dense() if asked else None for each, asked in zip(found, wanted, strict=True)]
