"""The ``linear`` knob: dense layers and their gradients on our GEMM or on oneDNN, not on BLAS.

A weight is read where it lies on every call, so no copy of it can go stale.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...kernels._native import gemm, jobs, library
from ...kernels._native.operands import IN_ORDER
from ...kernels._torch_private import has_onednn_products, onednn_product
from .tensors import ORDINARY, is_ordinary, laid_out

# With a weight far larger than the cache, it is quicker to have oneDNN pack a few rows instead.
_FEW_ROWS = range(2, 65)
_LARGE_WEIGHT = 1 << 23


class Dense(NamedTuple):
    """One product's operands: ``x @ weight.T + bias``."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None


def parsed(left: Any, right: Any, bias: Any = None) -> Dense | None:
    """Return the operands of ``left @ right + bias``, or None if they are not plain floats."""
    for operand in (left, right) if bias is None else (left, right, bias):
        if not is_ordinary(operand) or operand.dtype is not left.dtype:
            return None
    if left.dtype not in jobs.FLOATS:
        return None
    if not (left.dim() == right.dim() == 2 and left.shape[1] == right.shape[0]):
        return None
    if 0 in left.shape or 0 in right.shape or (bias is not None and bias.shape != right.shape[1:]):
        return None
    bias = None if bias is None else bias.contiguous()
    return Dense(left, right.t(), bias)


def fits_onednn(call: Dense) -> bool:
    return call.x.dtype is torch.float32 and has_onednn_products()


def fits_native(call: Dense) -> bool:
    return library.is_available() and not gemm.is_quicker_in_torch(call.x.dtype, len(call.x))


def on_native(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor | None:
    """Compute ``left @ right + bias`` with the compiled GEMM, or return None to leave it to torch.

    It makes few checks, since a language model calls it for every layer of every token. Below the
    dispatcher, every tensor is already dense and on the CPU.
    """
    dtype, sizes, others = left.dtype, left.shape, right.shape
    if not (type(left) in ORDINARY and type(right) in ORDINARY and len(sizes) == len(others) == 2):
        return None
    if right.dtype is not dtype or dtype not in jobs.FLOATS or sizes[1] != others[0]:
        return None
    shift = 0
    if bias is not None:
        if type(bias) not in ORDINARY or bias.dtype is not dtype or bias.shape != others[1:]:
            return None
        bias = bias.contiguous()
        shift = bias.data_ptr()
    starts = left.data_ptr(), right.data_ptr()  # 0 for a tensor that is empty, or has been freed
    if 0 in starts or 0 in sizes or 0 in others or (bias is not None and not shift):
        return None
    steps, threads = left.stride() + right.stride(), torch.get_num_threads()
    product = gemm.product_for((sizes[0], others[1], sizes[1]), steps, dtype, bool(shift), threads)
    return None if product.is_quicker_in_torch else product(*starts, shift)


def on_onednn(call: Dense) -> Tensor | None:
    x, weight, bias = call
    if not fits_onednn(call):
        return None
    if len(x) == 1 and library.is_available():  # oneDNN would pack the weight first
        return gemm.multiply(x, weight.t(), bias)
    if not (weight.is_contiguous() or weight.t().is_contiguous()):  # oneDNN is slow across gaps
        weight = weight.contiguous()
    if len(x) in _FEW_ROWS and weight.numel() >= _LARGE_WEIGHT and weight.is_contiguous():
        output = laid_out(onednn_product(weight, x.contiguous(), None).t(), IN_ORDER)
        return output if bias is None else output.add_(bias)
    return laid_out(onednn_product(x, weight, bias), IN_ORDER)
