"""Checking tensors before their addresses go to the C code, which checks nothing itself."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..._errors import InputError
from .._shape import Shape, Sizes
from .._torch_private import is_plain
from . import jobs

LAST = torch.channels_last
IN_ORDER = torch.contiguous_format


def address(tensor: Tensor, sizes: Sizes, span: int, dtype: torch.dtype = torch.float32) -> int:
    """Return a tensor's address, after checking its type, sizes and room for ``span`` elements."""
    if tensor.dtype is not dtype or not is_plain(tensor) or tensor.shape != sizes or 0 in sizes:
        raise InputError(
            f"a compiled kernel needs a dense, non-empty {dtype} CPU tensor of {tuple(sizes)}:"
            f" this is a {tensor.dtype} one of {tuple(tensor.shape)} on {tensor.device}"
        )
    if tensor.untyped_storage().nbytes() < (tensor.storage_offset() + span) * dtype.itemsize:
        raise InputError(f"the memory of a tensor of {tuple(sizes)} has been freed or cut short")
    return tensor.data_ptr()


def of_new(tensor: Tensor) -> int:
    """The address of a contiguous tensor that we have just made, or have checked."""
    return tensor.data_ptr()


def _unusable(tensor: Tensor) -> InputError:
    return InputError(
        f"a compiled kernel cannot use the strides {tensor.stride()} of {tuple(tensor.shape)}"
    )


def dense(
    tensor: Tensor | None,
    sizes: Sizes,
    layout: torch.memory_format = LAST,
    dtype: torch.dtype = torch.float32,
) -> int | None:
    """The address of a tensor that is contiguous in this layout."""
    if tensor is None:
        return None
    if not tensor.is_contiguous(memory_format=layout):
        raise _unusable(tensor)
    return address(tensor, sizes, math.prod(sizes), dtype)


def strided(tensor: Tensor, sizes: Sizes, dtype: torch.dtype = torch.float32) -> int:
    """The address of a tensor with any strides."""
    span = 1
    for size, step in zip(sizes, tensor.stride(), strict=False):
        span += (size - 1) * step
    return address(tensor, sizes, span, dtype)


def window(shape: Shape) -> jobs.Window:
    stride, padding, dilation, _ = shape.geometry
    return jobs.Window(*shape.kernel, *stride, *dilation, *padding, *shape.output[2:])


def mirrored_window(shape: Shape) -> jobs.Window:
    """Return the data gradient's window, which slides over a gradient spread out by the stride."""
    _, padding, dilation, _ = shape.geometry
    opposite = (reach - 1 - pad for reach, pad in zip(shape.reach, padding, strict=True))
    return jobs.Window(*shape.kernel, 1, 1, *dilation, *opposite, *shape.input[2:])


def images(tensor: Tensor, sizes: Sizes, gate: Tensor | None = None) -> jobs.Images:
    """Check a batch of images and return it as a ``jobs.Images``.

    With a ``gate``, both tensors must be contiguous channels-last. Otherwise only each pixel's
    channels must be contiguous.
    """
    count, channels, height, width = sizes
    if gate is not None or tensor.is_contiguous(memory_format=LAST):
        steps = (height * width * channels, width * channels, channels)
        return jobs.Images(
            dense(tensor, sizes), dense(gate, sizes), count, height, width, channels, *steps
        )
    start = strided(tensor, sizes)
    image_stride, channel_stride, row_stride, pixel_stride = tensor.stride()
    if channel_stride != 1 and channels > 1:
        raise _unusable(tensor)
    return jobs.Images(
        start, None, count, height, width, channels, image_stride, row_stride, pixel_stride
    )


def empty_images(sizes: Sizes, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(sizes, dtype=dtype, device="cpu", memory_format=LAST)


def pooled(sizes: Sizes) -> Sizes:
    return *sizes[:2], sizes[2] // 2, sizes[3] // 2


def empty_winners(sizes: Sizes) -> Tensor:
    """Allocate the tensor that records which pixel won each 2x2 max pool of images of ``sizes``."""
    return empty_images(pooled(sizes), torch.uint8)


@dataclass(slots=True)
class Epilogue:
    """The steps that a kernel applies to each value before storing it, in this order."""

    scale: Tensor | None = None  # one value for each channel
    shift: Tensor | None = None
    residual: Tensor | None = None
    low: float = -math.inf
    high: float = math.inf
    pool: bool = False  # keep the largest of each 2 x 2 pixels
    winners: Tensor | None = None  # receives which that was, for the backward pass

    def output_sizes(self, sizes: Sizes) -> Sizes:
        return pooled(sizes) if self.pool else sizes

    def checked(self, sizes: Sizes) -> jobs.Finish:
        """Check the tensors against images of ``sizes``, and return the ``jobs.Finish``."""
        return jobs.Finish(
            dense(self.scale, sizes[1:2], IN_ORDER),
            dense(self.shift, sizes[1:2], IN_ORDER),
            dense(self.residual, sizes),
            self.low,
            self.high,
            self.pool,
            dense(self.winners, pooled(sizes), LAST, torch.uint8),
        )
