"""The calls whose values do not depend on how their images are laid out, and that make no view."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_LAYERS = """
    batch_norm group_norm instance_norm pad interpolate pixel_shuffle pixel_unshuffle
    relu relu6 hardtanh leaky_relu elu selu celu gelu silu mish hardswish hardsigmoid softplus prelu
    max_pool2d avg_pool2d adaptive_avg_pool2d max_pool3d avg_pool3d adaptive_avg_pool3d dropout2d
"""
_OPERATORS = """
    add add_ sub sub_ mul mul_ div div_ neg pow clamp clamp_ relu relu_ sigmoid sigmoid_ tanh tanh_
    mean sum cat concat max_pool2d __add__ __radd__ __iadd__ __sub__ __rsub__ __isub__
    __mul__ __rmul__ __imul__ __truediv__ __itruediv__ __neg__
"""
_FUNCTIONS = {
    *(getattr(functional, name) for name in _LAYERS.split()),
    *(getattr(home, name, None) for home in (torch, Tensor) for name in _OPERATORS.split()),
}


def is_indifferent(function: Any, kwargs: dict[str, Any]) -> bool:
    """Dropout draws its mask in the order of memory."""
    if function is functional.dropout:
        return not (kwargs["training"] and kwargs["p"])
    return function in _FUNCTIONS and kwargs.get("out") is None
