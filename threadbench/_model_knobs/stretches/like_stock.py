"""The type and the strides that stock gives a result, found by asking torch.

The operator is run on miniatures: tensors with at most two elements along each axis, whose strides
have the real ones' order, gaps and repeats. torch's rules look at nothing else.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from .. import state
from .sizes import Size, Symbol
from .strides import Sizes, dense_strides
from .values import CannotLower, Value


class _ProxyTensor(NamedTuple):
    """A tiny tensor that stands for a real one."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class StockLayout(NamedTuple):
    """The type and the axis order that stock gives a result, whatever its sizes."""

    dtype: torch.dtype
    order: tuple[int, ...]

    def strides(self, sizes: Sizes) -> Sizes:
        return dense_strides(sizes, self.order)


def _miniature(value: Value) -> _ProxyTensor:
    real = value.stock.strides
    sizes = tuple(1 if size == 1 else 2 for size in value.sizes)
    strides = [0] * len(sizes)
    last: Size = 0
    reach: Size = 1  # the stride that would follow the axes so far with no gap
    small, small_reach = 0, 1
    for axis in sorted(range(len(sizes)), key=real.__getitem__):
        if real[axis] == 0:
            continue
        if real[axis] != last:
            last, small = real[axis], small_reach * (1 if real[axis] == reach else 3)
        strides[axis] = small
        if sizes[axis] > 1:
            reach, small_reach = last * value.sizes[axis], 2 * small
    return _ProxyTensor(sizes, tuple(strides), value.dtype)


def _described(given: Any) -> Any:
    if isinstance(given, Value):
        return _miniature(given)
    return type(given) if type(given) in (int, float) else int if type(given) is Symbol else given


def _made(described: Any) -> Any:
    if not isinstance(described, _ProxyTensor):
        return described(2) if described in (int, float) else described
    sizes, strides, dtype = described
    memory = torch.ones(1 + sum(strides), dtype=dtype, device="cpu")
    return memory.as_strided(sizes, strides)


@lru_cache(maxsize=4096)
def _probed(function: Callable[..., Any], operands: Any, options: Any) -> StockLayout | None:
    try:
        with torch.no_grad(), state.using(None):
            result = function(*map(_made, operands), *options)
    except (RuntimeError, ValueError, IndexError):
        return None
    inner_first = sorted(range(result.dim()), key=lambda a: (result.stride(a), result.size(a), -a))
    return StockLayout(result.dtype, tuple(reversed(inner_first)))


def like(
    function: Callable[..., Any], *operands: Any, options: tuple[Any, ...] = ()
) -> StockLayout:
    """Return the type and axis order that stock gives ``function(*operands, *options)``.

    For an operand that is a number, only its type matters.
    """
    likeness = _probed(function, tuple(map(_described, operands)), options)
    if likeness is None:  # torch refuses these operands, so let it raise its own error
        raise CannotLower
    return likeness
