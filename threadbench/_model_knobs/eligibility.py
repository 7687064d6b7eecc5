"""Which calls may be given to another kernel without anyone telling the difference."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..kernels._native.operands import is_plain
from .tripwires import Unfilled

_ORDINARY = (Tensor, torch.nn.Parameter, Unfilled)
_PROPERTIES = ("shape", "ndim", "dtype", "device", "requires_grad", "is_cuda", "is_cpu")
READS_NO_VALUES = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(Tensor.dim, Tensor.size, Tensor.numel, Tensor.is_floating_point),
}


def is_ordinary(tensor: Any) -> bool:
    """A dense CPU tensor of no class that gives its operators another meaning."""
    return type(tensor) in _ORDINARY and is_plain(tensor)


def is_float32(tensor: Any) -> bool:
    return is_ordinary(tensor) and tensor.dtype is torch.float32


def is_unobserved() -> bool:
    """Whether nothing is casting, tracing, counting or transforming torch's operators."""
    return not (
        torch.is_autocast_enabled("cpu")
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def saves_plainly() -> bool:
    """Whether no hook handles what is saved for the backward pass, as checkpointing does.

    It runs the layers again later, as stock, and needs them to save the same tensors.
    """
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is None
