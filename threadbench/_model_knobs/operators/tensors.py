"""Which tensors a kernel may take, and giving its results the strides that stock's would have."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from ...kernels._native import library, pixels
from ...kernels._native.operands import IN_ORDER, LAST
from ...kernels._torch_private import is_plain

ORDINARY = (Tensor, torch.nn.Parameter)


def is_ordinary(tensor: Any) -> bool:
    """Return whether a value is a dense CPU ``Tensor`` or ``Parameter``, and not a subclass."""
    return type(tensor) in ORDINARY and is_plain(tensor)


def is_float32(tensor: Any) -> bool:
    return is_ordinary(tensor) and tensor.dtype is torch.float32


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


@functools.lru_cache(maxsize=4096)
def _new_strides(sizes: tuple[int, ...], layout: torch.memory_format) -> tuple[int, ...]:
    axes = range(len(sizes)) if layout == IN_ORDER else (0, *range(2, len(sizes)), 1)
    strides, step = [0] * len(sizes), 1
    for axis in reversed(axes):
        strides[axis] = step
        step *= max(1, sizes[axis])
    return tuple(strides)


def has_layout(tensor: Tensor, layout: torch.memory_format) -> bool:
    """Return whether a tensor has exactly a new tensor's strides, even on axes of size 1."""
    return tensor.stride() == _new_strides(tensor.shape, layout)


def copied(tensor: Tensor, layout: torch.memory_format) -> Tensor:
    """Return a detached copy in a layout, by the faster compiled transposition where possible."""
    if tensor.dim() == 4 and is_float32(tensor) and library.is_available():
        is_first, is_last = tensor.is_contiguous(), tensor.is_contiguous(memory_format=LAST)
        if layout == LAST and is_first and not is_last:
            return pixels.channels_last(tensor)
        if layout == IN_ORDER and is_last and not is_first:
            return pixels.channels_first(tensor)
    return tensor.detach().clone(memory_format=layout)


def laid_out(tensor: Tensor, layout: torch.memory_format) -> Tensor:
    return tensor if has_layout(tensor, layout) else copied(tensor, layout)
