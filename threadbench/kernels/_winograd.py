"""Winograd's F(4x4, 3x3) from torch's operators, for where there are no compiled kernels."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ._direct import channels_last
from ._shape import Shape
from ._winograd_tiles import CELLS, OUT, TileBlock, blocks, filter_transform

_MOST_RATIO = 64
_TILES_A_THREAD = 384  # enough for an efficient product, and few enough to stay in the cache


def _table(images: Tensor) -> Tensor:
    """Return images as a matrix with a row of channels for each pixel: a view, if channels-last."""
    return channels_last(images.detach()).permute(0, 2, 3, 1).view(-1, images.shape[1])


def _blocks(images: Tensor, padding: tuple[int, ...]) -> list[TileBlock]:
    count, _, height, width = images.shape
    return blocks(count, (height, width), padding, _TILES_A_THREAD * torch.get_num_threads())


def transformed(weight: Tensor) -> Tensor:
    """Return the filters' Winograd transform, shaped (cell of a 6x6 tile, out, in)."""
    taps = weight.detach().permute(0, 2, 3, 1).reshape(len(weight), 9, -1)
    return torch.matmul(filter_transform(), taps).transpose(0, 1)


def _tiles(block: TileBlock, table: Tensor) -> Tensor:
    """Return the Winograd transform of a block's input, shaped (cell of a tile, tile, in)."""
    flat = block.transforms.to_tiles @ table[block.source]
    return flat.view(block.transforms.tiles, CELLS, -1).transpose(0, 1)


def convolved(images: Tensor, filters: Tensor, bias: Tensor | None, pad: tuple[int, ...]) -> Tensor:
    count, _, height, width = images.shape
    shape = (count, filters.shape[1], height + 2 * pad[0] - 2, width + 2 * pad[1] - 2)
    output = torch.empty(shape, dtype=images.dtype, memory_format=torch.channels_last)
    source = _table(images)
    target = _table(output)
    for block in _blocks(images, pad):
        products = torch.bmm(_tiles(block, source), filters.mT)
        pixels = block.transforms.to_pixels @ products.flatten(0, 1)
        torch.add(pixels, 0 if bias is None else bias.detach(), out=target[block.target])
    return output


def backward(
    gradient: Tensor, images: Tensor | None, filters: Tensor | None, pad: tuple[int, ...]
) -> tuple[Tensor | None, Tensor | None]:
    """Return the images' gradient if ``filters`` are given, and the weight's if ``images`` are.

    Each applies the forward pass's matrices, transposed and in reverse order.
    """
    count, outputs, height, width = gradient.shape
    size = (height + 2 - 2 * pad[0], width + 2 - 2 * pad[1])
    target = _table(gradient)
    source = None if images is None else _table(images)
    d_source = d_filters = None
    if filters is not None:
        d_source = target.new_zeros(count * size[0] * size[1], filters.shape[2])
    for block in blocks(count, size, pad, _TILES_A_THREAD * torch.get_num_threads()):
        d_products = block.transforms.to_pixels.transposed @ target[block.target]
        d_products = d_products.view(CELLS, block.transforms.tiles, outputs)
        if source is not None and d_filters is None:
            d_filters = torch.bmm(d_products.mT, _tiles(block, source))
        elif source is not None and d_filters is not None:
            d_filters.baddbmm_(d_products.mT, _tiles(block, source))
        if filters is not None and d_source is not None:
            d_tiles = torch.bmm(d_products, filters).flatten(0, 1)
            d_source[block.source] += block.transforms.from_tiles @ d_tiles
    d_images = d_weight = None
    if d_source is not None:
        d_images = d_source.view(count, *size, -1).permute(0, 3, 1, 2)
    if d_filters is not None:
        taps = torch.matmul(filter_transform().T, d_filters.transpose(0, 1))
        d_weight = taps.view(outputs, 3, 3, -1).permute(0, 3, 1, 2)
    return d_images, d_weight


def is_even(images: Tensor, pad: tuple[int, ...]) -> bool:
    """Return whether Winograd is accurate on these images.

    They must be finite, and no 3x3 window may be far smaller in magnitude than others in its tile.
    ``_native/c/uneven.h`` says why that matters.
    """
    masses = torch.linalg.vector_norm(images.detach(), 1, dim=1, keepdim=True)
    windows = functional.avg_pool2d(functional.pad(masses, [pad[1]] * 2 + [pad[0]] * 2), 3, 1)
    nearby = functional.max_pool2d(windows, 2 * OUT - 1, 1, OUT - 1)
    is_flat = min(images.shape[2:]) == 1  # some taps then meet only the padding
    return not is_flat and bool(((nearby <= _MOST_RATIO * windows) & (nearby < 1e30)).all())


def is_even_gradient(gradient: Tensor, shape: Shape) -> bool:
    return is_even(gradient, tuple(2 - each for each in shape.geometry.padding))


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Tensor | None:
    """Run a model's convolution by Winograd, or return None if the images fail ``is_even``."""
    pad = shape.geometry.padding
    return convolved(x, transformed(weight), bias, pad) if is_even(x, pad) else None


def gradients(
    gradient: Tensor, x: Tensor, weight: Tensor, shape: Shape, wanted: Sequence[bool]
) -> list[Tensor | None] | None:
    pad = shape.geometry.padding
    if (wanted[0] and not is_even_gradient(gradient, shape)) or (wanted[1] and not is_even(x, pad)):
        return None
    gradient = channels_last(gradient)
    found = backward(
        gradient, x if wanted[1] else None, transformed(weight) if wanted[0] else None, pad
    )
    return [*found, gradient.sum((0, 2, 3)) if wanted[2] else None]
