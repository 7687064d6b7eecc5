"""The table of convolution algorithms, from which ``conv``, its gradients and models all choose.

An implementation is named and not imported, since NumPy's must work without loading torch.
"""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from ._native import library, plans
from ._shape import Shape

Engine = Literal["torch", "oneDNN", "compiled", "NumPy"]
WINOGRAD_NEEDS = "float32, a 3x3 kernel, padding 0 or 1, and no stride, dilation or groups"
_MOST_PATCH_BYTES = 256 << 20
_MOST_GROUP_WEIGHTS = 1 << 16
_MOST_RING_PIXELS = 1 << 14


def _always(*_: object) -> bool:
    return True


@dataclass(frozen=True)
class Algorithm:
    """One implementation of convolution.

    Where several share a name, the first that supports a call's shape and type runs.
    """

    name: str  # as users ask for it
    engine: Engine
    serves: Callable[[Shape, str], bool]  # given the dtype's name
    arrays: str | None = None  # its three passes, for NumPy arrays
    tensors: str | None = None  # its ``forward`` and ``gradients``, for a model's layers
    pays: Callable[[Shape, bool], bool] = _always  # whether it is likely to gain, if trained or not

    @cached_property
    def passes(self) -> Any:
        return pkgutil.resolve_name(f"{__package__}.{self.arrays}")

    @cached_property
    def layer(self) -> Any:
        return pkgutil.resolve_name(f"{__package__}.{self.tensors}")


def _stock_serves(shape: Shape, dtype: str) -> bool:
    """Return whether torch's own convolution fits in memory.

    In float64 it builds the whole patch matrix at once, which may be too large.
    """
    return dtype == "float32" or shape.multiply_adds // shape.weight[0] * 8 < _MOST_PATCH_BYTES


def _onednn_serves(shape: Shape, dtype: str) -> bool:
    import torch

    return dtype == "float32" and bool(torch.backends.mkldnn.is_available())


def _fits_winograd(shape: Shape, dtype: str) -> bool:
    stride, padding, dilation, groups = shape.geometry
    is_plain = max(*stride, *dilation, groups, *padding) == 1
    return is_plain and shape.kernel == (3, 3) and dtype == "float32"


def _compiled_winograd_serves(shape: Shape, dtype: str) -> bool:
    return _fits_winograd(shape, dtype) and library.is_available()


def _torch_winograd_serves(shape: Shape, dtype: str) -> bool:
    return _fits_winograd(shape, dtype) and not library.is_available()


def _compiled_im2col_serves(shape: Shape, dtype: str) -> bool:
    is_dense = len(shape.kernel) == 2 and shape.geometry.groups == 1 and dtype == "float32"
    patch = math.prod(shape.kernel) * shape.weight[1]
    return is_dense and patch <= plans.LONGEST_PATCH and library.is_available()


def _compiled_grouped_serves(shape: Shape, dtype: str) -> bool:
    is_grouped = len(shape.kernel) == 2 and shape.geometry.groups > 1 and dtype == "float32"
    return is_grouped and _fits_grouped_kernel(shape) and library.is_available()


def _fits_grouped_kernel(shape: Shape) -> bool:
    """Whether a group's filters and a few rows of its input can stay in the cache."""
    filters = math.prod(shape.weight) // shape.geometry.groups
    return filters <= _MOST_GROUP_WEIGHTS and shape.reach[0] * shape.output[3] <= _MOST_RING_PIXELS


def _compiled_winograd_pays(shape: Shape, trained: bool) -> bool:
    """Return whether there are enough channels to repay Winograd's transform of the output."""
    return shape.weight[1] >= 8


def _torch_winograd_pays(shape: Shape, trained: bool) -> bool:
    """Return whether there are enough channels and tiles to repay transforming the filters.

    Training needs fewer tiles, since two passes use the transformed filters.
    """
    count, _, height, width = shape.output
    tiles = count * math.ceil(height / 4) * math.ceil(width / 4)
    return min(shape.weight[:2]) >= 32 and tiles >= (16 if trained else 32)


def _is_depthwise(shape: Shape, trained: bool) -> bool:
    return shape.weight[1] == 1


ALGORITHMS = (
    Algorithm("torch", "torch", _stock_serves, "_on_torch:STOCK"),
    Algorithm("direct", "oneDNN", _onednn_serves, "_on_torch:DIRECT", "_direct"),
    Algorithm("direct", "compiled", _compiled_grouped_serves, tensors="_native.layers:GROUPED"),
    Algorithm("direct", "NumPy", _always, "_taps:TAPS", pays=_is_depthwise),
    Algorithm(
        "winograd",
        "compiled",
        _compiled_winograd_serves,
        "_on_native:WINOGRAD",
        "_native.layers:WINOGRAD",
        _compiled_winograd_pays,
    ),
    Algorithm(
        "winograd",
        "torch",
        _torch_winograd_serves,
        "_on_torch:WINOGRAD",
        "_winograd",
        _torch_winograd_pays,
    ),
    Algorithm("im2col", "NumPy", _always, "_im2col:IM2COL"),
    Algorithm("im2col", "torch", _always, tensors="_torch_im2col"),
    Algorithm(
        "im2col",
        "compiled",
        _compiled_im2col_serves,
        "_on_native:IM2COL",
        "_native.layers:IM2COL",
    ),
)


def for_arrays(name: str, shape: Shape, dtype: str) -> Algorithm | None:
    named = (each for each in ALGORITHMS if each.name == name and each.arrays)
    return next((each for each in named if each.serves(shape, dtype)), None)


def worth_timing(shape: Shape, dtype: str) -> list[Algorithm]:
    """Return the algorithms that ``auto`` times.

    NumPy's come last, since its BLAS threads keep spinning after a call.
    """
    serving = [each for each in ALGORITHMS if each.arrays and each.serves(shape, dtype)]
    worthy = [each for each in serving if each.name == "winograd" or each.pays(shape, False)]
    return sorted(worthy, key=lambda each: each.engine == "NumPy")


def for_layer(name: str, shape: Shape, dtype: str, trained: bool) -> Algorithm | None:
    """Return the algorithm that a model's layer runs when ``name`` is asked for, or else None.

    With ``winograd``, a layer that Winograd cannot speed up gets the next fastest algorithm.
    """
    serving = [each for each in ALGORITHMS if each.tensors and each.serves(shape, dtype)]
    preferred = [each for each in serving if each.name == name and each.pays(shape, trained)]
    if name == "winograd":
        preferred += [each for each in serving if each.engine == "compiled" and each.name != name]
        preferred += [each for each in serving if each.name == "direct"]
    return next(iter(preferred), None)
