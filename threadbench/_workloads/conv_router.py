"""The ``conv`` knob: sends a model's convolutions to one algorithm, in the calling thread only.

torch's backend flags are process-wide, and leave torch free to choose. So the algorithm's
own operators are called, for the backward pass too.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from threadbench.kernels import _direct, _winograd
from threadbench.kernels._shape import Geometry

_DIMENSIONS = {torch.conv1d: 1, torch.conv2d: 2, torch.conv3d: 3}
aten = torch.ops.aten


def _each(value: Any, dimensions: int) -> tuple[int, ...]:
    given = (value,) if isinstance(value, int) else tuple(value)
    return given * dimensions if len(given) == 1 else given


def im2col(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Any:
    """torch's own im2col operators. ``geometry`` is stride, padding, dilation and groups."""
    stride, padding, dilation, groups = geometry
    if groups > 1:
        biases = [None] * groups if bias is None else bias.chunk(groups)
        parts = zip(x.chunk(groups, 1), weight.chunk(groups), biases, strict=True)
        return torch.cat([im2col(*part, stride, padding, dilation, 1) for part in parts], 1)
    if x.dim() == 3:
        flat = ((1, *stride), (0, *padding), (1, *dilation), 1)
        return im2col(x.unsqueeze(2), weight.unsqueeze(2), bias, *flat).squeeze(2)
    arguments = (x, weight, weight.shape[2:], bias, stride, padding)
    if max(dilation) > 1:
        dilated = aten.slow_conv_dilated2d if x.dim() == 4 else aten.slow_conv_dilated3d
        return dilated(*arguments, dilation)
    return (aten.thnn_conv2d if x.dim() == 4 else aten.slow_conv3d)(*arguments)


class ConvRouter(TorchFunctionMode):
    """Routes convolutions, and counts in ``ran`` which algorithm each one got."""

    def __init__(self, algorithm: str, ran: Counter[str]) -> None:
        super().__init__()
        self.algorithm, self.ran = algorithm, ran

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _DIMENSIONS:
            name, output = self._route(_DIMENSIONS[func], *args, **kwargs or {})
            self.ran[name] += 1
            if output is not None:
                return output
        return func(*args, **kwargs or {})

    def _route(
        self,
        dimensions: int,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> tuple[str, Any]:
        stride, dilation = _each(stride, dimensions), _each(dilation, dimensions)
        if isinstance(padding, str):
            reach = [
                step * (size - 1) for step, size in zip(dilation, weight.shape[2:], strict=True)
            ]
            if padding == "same" and any(total % 2 for total in reach):
                return "stock", None  # more padding on one side, which only torch's entry does
            padding = [total // 2 for total in reach] if padding == "same" else 0
        padding = _each(padding, dimensions)
        batched = input.dim() == dimensions + 2 and input.numel()
        if not batched or not input.is_cpu or torch.is_autocast_enabled("cpu"):
            return "stock", None
        if self.algorithm == "im2col":
            return "im2col", im2col(input, weight, bias, stride, padding, dilation, groups)
        plain = max(*stride, *dilation, groups) == 1
        if self.algorithm == "winograd" and plain and _winograd.pays(input, weight, padding):
            return "winograd", _winograd.convolve(input, weight, bias, padding)
        if _direct.serves(input.dtype):
            geometry = Geometry(stride, padding, dilation, groups)
            return "direct", _direct.convolve(input, weight, bias, geometry)
        return "stock", None
