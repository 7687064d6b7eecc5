"""torch's own im2col operators, with autograd, whatever torch would have chosen."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._shape import Geometry, Shape

aten = torch.ops.aten


def _im2col(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Any:
    stride, padding, dilation, groups = geometry
    if groups > 1:
        biases = [None] * groups if bias is None else bias.chunk(groups)
        parts = zip(x.chunk(groups, 1), weight.chunk(groups), biases, strict=True)
        return torch.cat([_im2col(*part, geometry._replace(groups=1)) for part in parts], 1)
    if x.dim() == 3:
        flat = Geometry((1, *stride), (0, *padding), (1, *dilation), 1)
        return _im2col(x.unsqueeze(2), weight.unsqueeze(2), bias, flat).squeeze(2)
    if x.dim() == 4 and not x.is_contiguous():  # its backward pass needs the two laid out alike
        x, weight = (each.contiguous(memory_format=torch.channels_last) for each in (x, weight))
    arguments = (x, weight, weight.shape[2:], bias, stride, padding)
    if max(dilation) > 1:
        dilated = aten.slow_conv_dilated2d if x.dim() == 4 else aten.slow_conv_dilated3d
        return dilated(*arguments, dilation)
    return (aten.thnn_conv2d if x.dim() == 4 else aten.slow_conv3d)(*arguments)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Any:
    return _im2col(x, weight, bias, shape.geometry)
