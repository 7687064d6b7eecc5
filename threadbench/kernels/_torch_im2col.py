"""torch's own im2col operators as a model's layer, whatever torch would have chosen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._shape import Geometry, Shape
from ._torch_private import im2col_gradients

aten = torch.ops.aten


def _laid_out_alike(x: Tensor, *others: Tensor) -> list[Tensor]:
    is_last = x.dim() == 4 and not x.is_contiguous()
    layout = torch.channels_last if is_last else torch.contiguous_format
    return [each.contiguous(memory_format=layout) for each in (x, *others)]


def _im2col(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Any:
    stride, padding, dilation, groups = geometry
    if groups > 1:
        biases = [None] * groups if bias is None else bias.chunk(groups)
        parts = zip(x.chunk(groups, 1), weight.chunk(groups), biases, strict=True)
        return torch.cat([_im2col(*part, geometry._replace(groups=1)) for part in parts], 1)
    if x.dim() == 3:
        flat = Geometry((1, *stride), (0, *padding), (1, *dilation), 1)
        return _im2col(x.unsqueeze(2), weight.unsqueeze(2), bias, flat).squeeze(2)
    arguments = (*_laid_out_alike(x, weight), weight.shape[2:], bias, stride, padding)
    if max(dilation) > 1:
        dilated = aten.slow_conv_dilated2d if x.dim() == 4 else aten.slow_conv_dilated3d
        return dilated(*arguments, dilation)
    return (aten.thnn_conv2d if x.dim() == 4 else aten.slow_conv3d)(*arguments)


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Any:
    return _im2col(x, weight, None if bias is None else bias.contiguous(), shape.geometry)


def gradients(
    gradient: Tensor, x: Tensor, weight: Tensor, shape: Shape, wanted: Sequence[bool]
) -> Any:
    """Return the input, weight and bias gradients, or None if torch's im2col cannot give them."""
    stride, padding, dilation, groups = shape.geometry
    if x.dim() != 4 or max(*dilation, groups) > 1:
        return None
    x, gradient, weight = _laid_out_alike(x, gradient, weight)
    return im2col_gradients(gradient, x, weight, shape.kernel, stride, padding, wanted)
