"""The convolution passes that run on torch's thread pool: its own choice, oneDNN and Winograd."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from threadbench.kernels import _direct, _winograd
from threadbench.kernels._arrays import Array, tensor
from threadbench.kernels._shape import Shape, Sizes

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_MOST_PATCH_BYTES = 256 << 20


def _channels_last(array: Array) -> Tensor:
    return _direct.channels_last(tensor(array))


def _stand_in(sizes: Sizes, like: Tensor) -> Tensor:
    """For an operand of which only the shape is used. Its memory is never touched."""
    is_last = like.dim() in _CHANNELS_LAST and not like.is_contiguous()
    layout = _CHANNELS_LAST[like.dim()] if is_last else torch.contiguous_format
    return torch.empty(sizes, dtype=like.dtype, memory_format=layout)


class Stock:
    """What ``torch.nn.functional`` does."""

    convert = staticmethod(tensor)

    def serves(self, shape: Shape, dtype: np.dtype[Any]) -> bool:
        """In float64 torch builds the whole patch matrix at once, which may not fit."""
        patches = shape.multiply_adds // shape.weight[0] * dtype.itemsize
        return dtype == np.float32 or patches < _MOST_PATCH_BYTES

    def _forward(self, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Any:
        return (torch.conv1d, torch.conv2d, torch.conv3d)[x.dim() - 3](
            x, weight, bias, *shape.geometry
        )

    def _backward(
        self, operands: tuple[Tensor, ...], shape: Shape, wanted: tuple[bool, ...]
    ) -> Any:
        return torch.ops.aten.convolution_backward(
            *operands, None, *_direct.arguments(shape.geometry), wanted
        )

    def forward(self, shape: Shape, x: Array, weight: Array, bias: Array | None) -> Any:
        return self._forward(
            self.convert(x), self.convert(weight), None if bias is None else tensor(bias), shape
        )

    def backward_data(self, shape: Shape, gradient: Array, weight: Array) -> Any:
        converted = self.convert(gradient)
        operands = converted, _stand_in(shape.input, converted), self.convert(weight)
        return self._backward(operands, shape, (True, False, False))[0]

    def backward_filter(self, shape: Shape, gradient: Array, x: Array) -> Any:
        converted = self.convert(gradient)
        operands = converted, self.convert(x), _stand_in(shape.weight, converted)
        return self._backward(operands, shape, (False, True, False))[1]


class Direct(Stock):
    """oneDNN, on channels-last tensors: in any other layout it reorders them itself, and back."""

    convert = staticmethod(_channels_last)

    def serves(self, shape: Shape, dtype: np.dtype[Any]) -> bool:
        return dtype == np.float32 and _direct.serves(torch.float32)

    def _forward(self, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Any:
        return _direct.forward(x, weight, bias, shape.geometry)

    def _backward(self, operands: tuple[Tensor, ...], shape: Shape, wanted: Any) -> Any:
        gradient, x, weight = operands
        return _direct.backward(gradient, x, weight, shape.geometry, wanted)


class Winograd(Stock):
    def serves(self, shape: Shape, dtype: np.dtype[Any]) -> bool:
        stride, padding, dilation, groups = shape.geometry
        plain = max(*stride, *dilation, groups, *padding) == 1
        return (
            plain and shape.kernel == (3, 3) and dtype == np.float32 and math.prod(shape.input) > 0
        )

    def forward(self, shape: Shape, x: Array, weight: Array, bias: Array | None) -> Any:
        filters, offsets = (
            _winograd.transformed(tensor(weight)),
            None if bias is None else tensor(bias),
        )
        return _winograd.forward(tensor(x), filters, offsets, shape.geometry.padding)

    def backward_data(self, shape: Shape, gradient: Array, weight: Array) -> Any:
        filters = _winograd.transformed(tensor(weight))
        return _winograd.backward(tensor(gradient), None, filters, shape.geometry.padding)[0]

    def backward_filter(self, shape: Shape, gradient: Array, x: Array) -> Any:
        return _winograd.backward(tensor(gradient), tensor(x), None, shape.geometry.padding)[1]


WAYS = {"torch": Stock(), "direct": Direct(), "winograd": Winograd()}
