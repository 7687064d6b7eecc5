"""The convolution passes that run on torch's thread pool: its own choice, oneDNN and Winograd."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import _direct, _winograd
from ._arrays import Array, empty_channels_last, tensor
from ._shape import Shape, Sizes
from ._winograd_tiles import OUT

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_CHUNK_BYTES = 1 << 20  # for each thread


def _channels_last(array: Array) -> Tensor:
    return _direct.channels_last(tensor(array))


def _stand_in(sizes: Sizes, like: Tensor) -> Tensor:
    """Return an uninitialised tensor for an operand of which only the shape and layout are used."""
    is_last = like.dim() in _CHANNELS_LAST and not like.is_contiguous()
    layout = _CHANNELS_LAST[like.dim()] if is_last else torch.contiguous_format
    return torch.empty(sizes, dtype=like.dtype, memory_format=layout)


def _in_chunks(
    function: Callable[[Array], Tensor], source: Array, sizes: Sizes, images: int
) -> Any:
    """Apply ``function`` to about ``images`` images at a time, into one channels-last result.

    malloc reuses small temporaries, where it faults large ones in afresh on every call. The one
    large block is the result.
    """
    threads = torch.get_num_threads()
    step = -(-max(1, images) // threads) * threads
    if 2 * step > len(source):
        return function(source)
    result = empty_channels_last(sizes, source.dtype)
    for first in range(0, len(source), step):
        result[first : first + step] = function(source[first : first + step])
    return result


class Stock:
    """The three convolution passes as ``torch.nn.functional`` runs them."""

    convert = staticmethod(tensor)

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
        operands = (
            converted,
            _stand_in((len(gradient), *shape.input[1:]), converted),
            self.convert(weight),
        )
        return self._backward(operands, shape, (True, False, False))[0]

    def backward_filter(self, shape: Shape, gradient: Array, x: Array) -> Any:
        converted = self.convert(gradient)
        operands = converted, self.convert(x), _stand_in(shape.weight, converted)
        return self._backward(operands, shape, (False, True, False))[1]


class Direct(Stock):
    """The three convolution passes on oneDNN.

    The tensors are made channels-last, since oneDNN would convert any other layout and back again.
    """

    convert = staticmethod(_channels_last)

    def _forward(self, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Any:
        return _direct.forward(x, weight, bias, shape)

    def _backward(self, operands: tuple[Tensor, ...], shape: Shape, wanted: Any) -> Any:
        gradient, x, weight = operands
        return _direct.gradients(gradient, x, weight, shape, wanted)

    def _images(self, shape: Shape) -> int:
        """Return how many images to convolve at once.

        oneDNN reorders the weights for each chunk, so a chunk must be much larger than the weights.
        """
        each = max(math.prod(shape.input[1:]), math.prod(shape.output[1:]))
        return max(_CHUNK_BYTES // 4 * torch.get_num_threads(), 8 * math.prod(shape.weight)) // each

    def forward(self, shape: Shape, x: Array, weight: Array, bias: Array | None) -> Any:
        whole = partial(super().forward, shape, weight=weight, bias=bias)
        return _in_chunks(whole, x, shape.output, self._images(shape))

    def backward_data(self, shape: Shape, gradient: Array, weight: Array) -> Any:
        whole = partial(super().backward_data, shape, weight=weight)
        return _in_chunks(whole, gradient, shape.input, self._images(shape))


class TorchWinograd(Stock):
    """Winograd's F(4x4, 3x3) built from torch calls, for when there are no compiled kernels.

    Images that fail ``_winograd.is_even`` are left to torch's own convolution.
    """

    def _images(self, shape: Shape) -> int:
        """Return how many images to convolve at once.

        A product is efficient once it has more tiles than channels.
        """
        tiles = 1.5 * max(shape.weight[:2]) * torch.get_num_threads()
        return math.ceil(tiles * OUT**2 / math.prod(shape.output[2:]))

    def forward(self, shape: Shape, x: Array, weight: Array, bias: Array | None) -> Any:
        if not _winograd.is_even(tensor(x), shape.geometry.padding):
            return super().forward(shape, x, weight, bias)
        filters = _winograd.transformed(tensor(weight))
        padding = shape.geometry.padding
        offsets = None if bias is None else tensor(bias)

        def some(images: Array) -> Tensor:
            return _winograd.convolved(tensor(images), filters, offsets, padding)

        return _in_chunks(some, x, shape.output, self._images(shape))

    def backward_data(self, shape: Shape, gradient: Array, weight: Array) -> Any:
        if not _winograd.is_even_gradient(tensor(gradient), shape):
            return super().backward_data(shape, gradient, weight)
        filters = _winograd.transformed(tensor(weight))
        padding = shape.geometry.padding

        def some(images: Array) -> Any:
            return _winograd.backward(tensor(images), None, filters, padding)[0]

        return _in_chunks(some, gradient, shape.input, self._images(shape))

    def backward_filter(self, shape: Shape, gradient: Array, x: Array) -> Any:
        if not _winograd.is_even(tensor(x), shape.geometry.padding):
            return super().backward_filter(shape, gradient, x)
        return _winograd.backward(tensor(gradient), tensor(x), None, shape.geometry.padding)[1]


STOCK = Stock()
DIRECT = Direct()
WINOGRAD = TorchWinograd()
