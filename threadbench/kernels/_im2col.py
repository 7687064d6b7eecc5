"""im2col: copy a tile's patches into a matrix, and let BLAS multiply it by the filters."""

from __future__ import annotations

import math
import threading

import numpy as np

from ._arrays import Array
from ._tiled import Method

_scratch = threading.local()


def _buffer(sizes: tuple[int, ...], like: Array) -> Array:
    """Return an array in this thread's scratch memory, which is reused to avoid page faults."""
    needed = math.prod(sizes) * like.itemsize
    if len(getattr(_scratch, "bytes", ())) < needed:
        _scratch.bytes = np.empty(needed, np.uint8)
    return np.ndarray(sizes, like.dtype, _scratch.bytes)


def _flat(array: Array, keep: int) -> Array:
    return array.reshape(*array.shape[:keep], -1)


def _columns(patches: Array, rows: int) -> Array:
    """Copy patches into matrices shaped (n, group, channel and tap, position)."""
    columns = _buffer(patches.shape, patches)
    np.copyto(columns, patches)
    return columns.reshape(*patches.shape[:2], rows, -1)


class NumpyIm2col(Method):
    """Convolution of one tile as a matrix product of its patches and the filters."""

    def forward(self, patches: Array, weight: Array, out: Array) -> None:
        filters = _flat(weight, 2)
        # A tile's positions are consecutive in the output, so flattening them gives a view.
        np.matmul(filters, _columns(patches, filters.shape[2]), out=_flat(out, 3))

    def add_to_input(self, gradient: Array, weight: Array, patches: Array) -> None:
        filters = _flat(weight, 2).swapaxes(1, 2)
        columns = _buffer(patches.shape, patches)
        product = columns.reshape(*patches.shape[:2], filters.shape[1], -1)
        # With one filter to a group the product has nothing to sum, which BLAS does slowly.
        (np.multiply if filters.shape[2] == 1 else np.matmul)(
            filters, _flat(gradient, 3), out=product
        )
        for tap in np.ndindex(weight.shape[3:]):  # patches overlap, but those of one tap do not
            target = patches[:, :, :, *tap]
            target += columns[:, :, :, *tap]

    def add_to_weight(self, gradient: Array, patches: Array, total: Array) -> None:
        filters = _flat(total, 2)
        columns = _columns(patches, filters.shape[2])
        for rows, image in zip(_flat(gradient, 3), columns, strict=True):
            filters += rows @ image.swapaxes(1, 2)


IM2COL = NumpyIm2col()
