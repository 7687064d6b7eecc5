"""Convolution tile by tile over workers, with bounded scratch memory. A Method does one tile."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise, product

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ._arrays import Array
from ._shape import Shape, Sizes
from ._threads import ThreadSplit

Tile = tuple[slice, ...]  # of the batch and the spatial axes
_ALL = slice(None)
_CACHE_BYTES = 2 << 20  # patch bytes per tile: they fit the cache, yet hide Python's cost
_FEWEST_POSITIONS = 784  # with fewer, BLAS spends its time packing the weights again
_MOST_BYTES = 8 << 20


class Method(ABC):
    """A way to compute the three convolution passes on one tile.

    Arrays come with their channels grouped: (n, group, channel, ...) and (group, filter, ...).
    ``patches`` is a view shaped (n, group, channel, *kernel, *positions) that copies nothing.
    """

    @abstractmethod
    def forward(self, patches: Array, weight: Array, out: Array) -> None: ...

    @abstractmethod
    def add_to_input(self, gradient: Array, weight: Array, patches: Array) -> None: ...

    @abstractmethod
    def add_to_weight(self, gradient: Array, patches: Array, total: Array) -> None: ...


def even_cuts(size: int, parts: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(size * part // parts for part in range(parts + 1))]


def _tiles(shape: Shape, extent: Sizes, itemsize: int, workers: int) -> list[Tile]:
    """Cut a batch into tiles: whole images, or rows if images are large or the batch is small."""
    each = itemsize * max(shape.input[1] * math.prod(shape.kernel), shape.weight[0])
    most = max(1, min(_MOST_BYTES // each, max(_CACHE_BYTES // each, _FEWEST_POSITIONS)))
    most = min(most, -(-math.prod(extent) // workers))
    axis = next(at for at in range(len(extent)) if math.prod(extent[at + 1 :]) <= most)
    parts = -(-extent[axis] // (most // math.prod(extent[axis + 1 :])))
    if math.prod(extent[:axis]) == 1:  # so that no worker is left with a last tile alone
        parts = min(extent[axis], -(-parts // workers) * workers)
    counts = (*extent[:axis], parts, *[1] * (len(extent) - axis - 1))
    return list(product(*map(even_cuts, extent, counts)))


def _grouped(array: Array, groups: int, axis: int = 1) -> Array:
    sizes = array.shape
    return array.reshape(*sizes[:axis], groups, sizes[axis] // groups, *sizes[axis + 1 :])


def _at(array: Array, tile: Sequence[slice]) -> Array:
    return array[tile[0], :, :, *tile[1:]]


def _span(shape: Shape, positions: Sequence[slice]) -> list[slice]:
    """The input that some output positions read. It may reach into the padding, below 0."""
    axes = zip(positions, shape.geometry.stride, shape.geometry.padding, shape.reach, strict=True)
    return [
        slice(at.start * step - pad, (at.stop - 1) * step - pad + reach)
        for at, step, pad, reach in axes
    ]


def _overlap(first: Sequence[slice], second: Sequence[slice]) -> list[list[slice]]:
    """Return the intersection of two boxes, relative to the first's corner and to the second's."""
    starts = [max(a.start, b.start) for a, b in zip(first, second, strict=True)]
    stops = [
        max(start, min(a.stop, b.stop)) for start, a, b in zip(starts, first, second, strict=True)
    ]
    return [
        [
            slice(start - own.start, stop - own.start)
            for start, stop, own in zip(starts, stops, box, strict=True)
        ]
        for box in (first, second)
    ]


def _lengths(box: Sequence[slice]) -> Sizes:
    return tuple(each.stop - each.start for each in box)


def _patches(shape: Shape, window: Array, positions: Sequence[slice]) -> Array:
    steps = window.strides[3:]
    taps = (step * by for step, by in zip(steps, shape.geometry.dilation, strict=True))
    moves = (step * by for step, by in zip(steps, shape.geometry.stride, strict=True))
    return as_strided(
        window,
        (*window.shape[:3], *shape.kernel, *_lengths(positions)),
        (*window.strides[:3], *taps, *moves),
    )


def _input_patches(shape: Shape, x: Array, tile: Tile) -> Array:
    """Return a view of a tile's patches.

    The input is copied only if the tile touches the padding.
    """
    span = _span(shape, tile[1:])
    within_span, within_x = _overlap(span, [slice(0, size) for size in shape.input[2:]])
    window = part = _at(x, (tile[0], *within_x))
    if part.shape[3:] != _lengths(span):
        window = np.zeros((*part.shape[:3], *_lengths(span)), x.dtype)
        _at(window, (_ALL, *within_span))[...] = part
    return _patches(shape, window, tile[1:])


def _output_tiles(shape: Shape, itemsize: int, spread: ThreadSplit) -> list[Tile]:
    return _tiles(shape, (shape.output[0], *shape.output[2:]), itemsize, spread.workers)


def forward(
    method: Method, shape: Shape, x: Array, weight: Array, bias: Array | None, spread: ThreadSplit
) -> Array:
    groups = shape.geometry.groups
    result = np.empty(shape.output, x.dtype)
    x = _grouped(x, groups)
    out = _grouped(result, groups)
    weight = _grouped(np.ascontiguousarray(weight), groups, 0)

    def one(tile: Tile) -> None:
        part = _at(out, tile)
        method.forward(_input_patches(shape, x, tile), weight, part)
        if bias is not None:
            part += bias.reshape(groups, -1, *[1] * len(shape.kernel))

    spread.map(one, _output_tiles(shape, x.itemsize, spread))
    return result


def _as_forward(shape: Shape, weight: Array) -> tuple[Shape, Array]:
    """Return the shape and mirrored filters whose forward pass gives a stride-1 input gradient."""
    geometry = shape.geometry
    mirrored = np.flip(_grouped(weight, geometry.groups, 0), tuple(range(3, weight.ndim + 1)))
    mirrored = mirrored.swapaxes(1, 2).reshape(shape.input[1], -1, *shape.kernel)
    padding = tuple(
        reach - 1 - pad for reach, pad in zip(shape.reach, geometry.padding, strict=True)
    )
    return Shape(shape.output, mirrored.shape, geometry._replace(padding=padding)), mirrored


def backward_data(
    method: Method, shape: Shape, gradient: Array, weight: Array, spread: ThreadSplit
) -> Array:
    """Return the input's gradient, computed tile by tile.

    Tiles divide the input, so no two write to the same place. Their edges are computed twice.
    """
    # Copying patches is quicker than adding them back, unless there are many more of them.
    if max(shape.geometry.stride) == 1 and shape.output[1] <= 2 * shape.input[1]:
        mirror, mirrored = _as_forward(shape, weight)
        return forward(method, mirror, gradient, mirrored, None, spread)
    groups = shape.geometry.groups
    result = np.zeros(shape.input, weight.dtype)
    gradient = _grouped(gradient, groups)
    out = _grouped(result, groups)
    weight = _grouped(np.ascontiguousarray(weight), groups, 0)

    def one(tile: Tile) -> None:
        axes = zip(
            tile[1:],
            shape.geometry.stride,
            shape.geometry.padding,
            shape.reach,
            shape.output[2:],
            strict=True,
        )
        readers = [
            slice(
                max(0, (at.start + pad - reach) // step + 1),
                min(size, (at.stop - 1 + pad) // step + 1),
            )
            for at, step, pad, reach, size in axes
        ]
        if min(_lengths(readers)) > 0:
            part = _at(out, tile)
            span = _span(shape, readers)
            window = np.zeros((*part.shape[:3], *_lengths(span)), part.dtype)
            method.add_to_input(
                _at(gradient, (tile[0], *readers)), weight, _patches(shape, window, readers)
            )
            within_tile, within_span = _overlap(tile[1:], span)
            _at(part, (_ALL, *within_tile))[...] = _at(window, (_ALL, *within_span))

    spread.map(
        one, _tiles(shape, (shape.input[0], *shape.input[2:]), weight.itemsize, spread.workers)
    )
    return result


def backward_filter(
    method: Method, shape: Shape, gradient: Array, x: Array, spread: ThreadSplit
) -> Array:
    """Return the weight's gradient, computed tile by tile.

    Each worker sums a fixed run of tiles, and the sums are added in order, so the result is
    reproducible.
    """
    groups = shape.geometry.groups
    tiles = _output_tiles(shape, x.itemsize, spread)
    gradient = _grouped(gradient, groups)
    x = _grouped(x, groups)

    def some(run: slice) -> Array:
        total = np.zeros(shape.weight, x.dtype)
        for tile in tiles[run]:
            method.add_to_weight(
                _at(gradient, tile), _input_patches(shape, x, tile), _grouped(total, groups, 0)
            )
        return total

    result, *others = spread.map(some, even_cuts(len(tiles), min(len(tiles), spread.workers)))
    for other in others:
        result += other
    return result
