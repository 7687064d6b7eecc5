"""The ``precision`` knob: products in bfloat16 or int8. Weights and activations stay float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from ...kernels import _direct, _kept
from ...kernels._native.operands import IN_ORDER
from ...kernels._torch_private import has_bf16, has_vnni, onednn_packed, onednn_product
from .conv import ConvCall, as_stock_gives
from .dense import Dense
from .tensors import needs_gradient

T = TypeVar("T")
aten = torch.ops.aten
_USUAL_ROWS = 8  # oneDNN needs a row count to pack a weight, but packs alike for all except 1


def _half(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.bfloat16()


def _converted(weight: Tensor, form: str, convert: Callable[[], T]) -> T:
    kept = _kept.packed(weight, form, convert, at_once=True)
    return convert() if kept is None else kept


def dense_in_bf16(call: Dense, is_inference: bool) -> Tensor | None:
    if not has_bf16():
        return None

    def pack() -> Tensor:
        return onednn_packed(call.weight.bfloat16().contiguous(), _USUAL_ROWS)

    x, bias = call.x.bfloat16(), _half(call.bias)
    if is_inference:
        return onednn_product(x, _converted(call.weight, "bf16", pack), bias).float()
    return torch.nn.functional.linear(x, call.weight.bfloat16(), bias).float()


def _quantised(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return a weight packed as int8, with a scale and a zero point for each output."""
    scales = (weight.abs().amax(1) / 127).clamp_min(1e-30)
    levels = (weight / scales[:, None]).round().to(torch.int8).contiguous()
    zeros = torch.zeros_like(scales, dtype=torch.long)
    return torch.ops.onednn.qlinear_prepack(levels, None), scales, zeros


def dense_in_int8(call: Dense, is_inference: bool) -> Tensor | None:
    if not is_inference:
        return None
    # Without VNNI, x86 adds products in pairs in 16 bits, which 8-bit inputs would overflow.
    top = 255 if has_vnni() else 127
    x = call.x.contiguous()
    low, high = map(float, x.aminmax())
    scale = (max(high, 0) - min(low, 0)) / top
    if not 0 < scale < math.inf:
        return None
    zero = round(-min(low, 0) / scale)
    levels = x.mul(1 / scale).add_(zero + 0.5).clamp_(0, top).to(torch.uint8)
    weight = _converted(call.weight, "int8", lambda: _quantised(call.weight))
    output: Tensor = torch.ops.onednn.qlinear_pointwise.default(
        levels, scale, zero, *weight, call.bias, 1.0, 0, torch.float32, "none", [], ""
    )
    return output


DENSE = {"bf16": dense_in_bf16, "int8": dense_in_int8}


def is_inference(call: Dense) -> bool:
    return not needs_gradient(*call)


def serves_convolution(call: ConvCall) -> bool:
    return call.x.dtype is torch.float32 and has_bf16()


def convolution_in_bf16(call: ConvCall) -> Tensor:
    options = _direct.arguments(call.shape.geometry)
    output = aten.convolution(*map(_half, call[:3]), *options)
    return as_stock_gives(output.float(), call.stock_layout())


def gradients_in_bf16(
    gradient: Tensor, call: ConvCall, wanted: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    operands = map(_half, (gradient, call.x, call.weight))
    options = _direct.arguments(call.shape.geometry)
    found = aten.convolution_backward(*operands, call.shape.weight[:1], *options, wanted)
    layouts = call.stock_layout(), call.stock_layout(), IN_ORDER
    return tuple(
        as_stock_gives(each.float(), layout) if is_wanted else None
        for each, layout, is_wanted in zip(found, layouts, wanted, strict=True)
    )
