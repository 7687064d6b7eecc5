"""The compiled convolutions' three passes, for NumPy arrays."""

from __future__ import annotations

from typing import Any

from ._arrays import Array, empty_channels_last, tensor
from ._native import convolution
from ._on_torch import STOCK
from ._shape import Shape


class Compiled:
    """An adapter that runs a compiled kernel's three passes on NumPy arrays."""

    def __init__(self, kernel: convolution.Kernel) -> None:
        self._kernel = kernel

    def forward(self, shape: Shape, x: Array, weight: Array, bias: Array | None) -> Any:
        output = empty_channels_last(shape.output, x.dtype)
        offsets = None if bias is None else tensor(bias)
        self._kernel.forward(shape, tensor(x), tensor(weight), offsets, output)
        return output

    def backward_data(self, shape: Shape, gradient: Array, weight: Array) -> Any:
        if not self._kernel.has_data_gradient(shape):
            return STOCK.backward_data(shape, gradient, weight)
        output = empty_channels_last(shape.input, gradient.dtype)
        self._kernel.data_gradient(shape, tensor(gradient), tensor(weight), None, output)
        return output

    def backward_filter(self, shape: Shape, gradient: Array, x: Array) -> Any:
        return self._kernel.filter_gradient(shape, tensor(gradient), tensor(x), None, False)[0]


WINOGRAD = Compiled(convolution.WINOGRAD)
IM2COL = Compiled(convolution.IM2COL)
