"""``linear=onednn``: dense layers and their gradients on oneDNN, in place of torch's BLAS.

A weight is read where it lies on every call, so no copy of it can go stale.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from torch import Tensor

from ...kernels._native import library, one_row
from ...kernels._native.operands import IN_ORDER
from ...kernels._torch_private import has_onednn_products, onednn_product
from .tensors import is_float32, laid_out

# With a weight far larger than the cache, it is quicker to have oneDNN pack a few rows instead.
_FEW_ROWS = range(2, 65)
_LARGE_WEIGHT = 1 << 23


class Dense(NamedTuple):
    """One product's operands: ``x @ weight.T + bias``."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None


def parsed(left: Any, right: Any, bias: Any = None) -> Dense | None:
    """For ``left @ right + bias``. None if that is no float32 product that oneDNN can take."""
    if not (is_float32(left) and is_float32(right) and (bias is None or is_float32(bias))):
        return None
    if not (left.dim() == right.dim() == 2 and left.shape[1] == right.shape[0]):
        return None
    if 0 in left.shape or 0 in right.shape or (bias is not None and bias.shape != right.shape[1:]):
        return None
    bias = None if bias is None else bias.contiguous()
    return Dense(left, right.t(), bias) if has_onednn_products() else None


def on_onednn(call: Dense) -> Tensor:
    x, weight, bias = call
    if not (weight.is_contiguous() or weight.t().is_contiguous()):  # oneDNN is slow across gaps
        weight = weight.contiguous()
    if len(x) == 1 and library.is_available():
        is_transposed = not weight.is_contiguous()
        stored = weight.t() if is_transposed else weight
        return one_row.multiply(x.contiguous(), stored, bias, is_transposed)
    if len(x) in _FEW_ROWS and weight.numel() >= _LARGE_WEIGHT and weight.is_contiguous():
        output = laid_out(onednn_product(weight, x.contiguous(), None).t(), IN_ORDER)
        return output if bias is None else output.add_(bias)
    return laid_out(onednn_product(x, weight, bias), IN_ORDER)
