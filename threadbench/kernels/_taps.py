"""Direct convolution in NumPy, for float64 and wherever else oneDNN does not serve.

Each tap of the kernel multiplies a shifted view of the input in place. No patch matrix is built.
"""

from __future__ import annotations

import numpy as np

from ._arrays import Array
from ._tiled import Method


def _add_mixed(matrix: Array, source: Array, target: Array) -> None:
    """Add ``matrix`` (group, out, in) times the channels of ``source`` to ``target``."""
    axes = source.ndim - 3
    if matrix.shape[2] == 1:
        target += matrix.reshape(*matrix.shape[:2], *[1] * axes) * source
        return
    matrix = np.ascontiguousarray(matrix).reshape(len(matrix), *[1] * (axes - 1), *matrix.shape[1:])
    rows = np.moveaxis(target, 2, -2)
    rows += matrix @ np.moveaxis(source, 2, -2)


class Taps(Method):
    """Convolution of one tile as a sum over the kernel's taps, on shifted views of the input."""

    def forward(self, patches: Array, weight: Array, out: Array) -> None:
        out[...] = 0
        for tap in np.ndindex(weight.shape[3:]):
            _add_mixed(weight[..., *tap], patches[:, :, :, *tap], out)

    def add_to_input(self, gradient: Array, weight: Array, patches: Array) -> None:
        for tap in np.ndindex(weight.shape[3:]):
            _add_mixed(weight[..., *tap].swapaxes(1, 2), gradient, patches[:, :, :, *tap])

    def add_to_weight(self, gradient: Array, patches: Array, total: Array) -> None:
        axes = "xyz"[: gradient.ndim - 3]
        dense = min(total.shape[1:3]) > 1
        for tap in np.ndindex(total.shape[3:]):
            rule = f"ngo{axes},ngc{axes}->goc"
            total[..., *tap] += np.einsum(rule, gradient, patches[:, :, :, *tap], optimize=dense)


TAPS = Taps()
