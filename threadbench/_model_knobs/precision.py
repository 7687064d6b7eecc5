"""The ``precision`` knob: products in bfloat16 or int8. Weights and activations stay float32."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..kernels import _kept
from ..kernels._native.autograd import needs_gradient
from . import conv, linear
from .action import Action
from .eligibility import saves_plainly
from .linear import Dense, LinearAction
from .reach import layer_of


@cache
def _has_bf16() -> bool:
    has_onednn = torch.backends.mkldnn.is_available()
    return bool(has_onednn and torch.ops.mkldnn._is_mkldnn_bf16_supported())


@cache
def _top_level() -> int:
    """Without VNNI, x86 adds products in pairs in 16 bits, which 8-bit inputs would overflow."""
    return 255 if torch.cpu._is_vnni_supported() else 127


def _weight(call: Dense) -> Tensor:
    return call.weight.t() if call.is_transposed else call.weight


def _dense_in_bf16(call: Dense) -> Any:
    if not _has_bf16():
        return None
    x = call.x.bfloat16()
    bias = None if call.bias is None else call.bias.bfloat16()
    if not needs_gradient(call.x, call.weight, call.bias):
        form = "bf16", call.is_transposed
        packed = _kept.packed(call.weight, form, lambda: linear.pack(_weight(call).bfloat16()))
        if packed is not None:
            return linear.pointwise(x, packed, bias).float()
    return torch.nn.functional.linear(x, _weight(call).bfloat16(), bias).float()


def _quantised(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Packed, with a scale and a zero point for each output."""
    scales = (weight.abs().amax(1) / 127).clamp_min(1e-30)
    levels = (weight / scales[:, None]).round().to(torch.int8).contiguous()
    zeros = torch.zeros_like(scales, dtype=torch.long)
    return torch.ops.onednn.qlinear_prepack(levels, None), scales, zeros


def _dense_in_int8(call: Dense) -> Any:
    """Inference only, and only with a weight that can be kept."""
    if needs_gradient(call.x, call.weight, call.bias):
        return None
    form = "int8", call.is_transposed
    kept = _kept.packed(call.weight, form, lambda: _quantised(_weight(call).detach()))
    x = call.x.detach().contiguous()
    low, high = map(float, x.aminmax())
    scale = (max(high, 0) - min(low, 0)) / _top_level()
    if kept is None or not 0 < scale < math.inf:
        return None
    zero = round(-min(low, 0) / scale)
    levels = x.mul(1 / scale).add_(zero + 0.5).clamp_(0, _top_level()).to(torch.uint8)
    bias = None if call.bias is None else call.bias.detach().contiguous()
    return torch.ops.onednn.qlinear_pointwise.default(
        levels, scale, zero, *kept, bias, 1.0, 0, torch.float32, "none", [], ""
    )


def _convolution_in_bf16(function: Any, call: conv.ConvCall) -> Any:
    bias = None if call.bias is None else call.bias.bfloat16()
    return function(call.x.bfloat16(), call.weight.bfloat16(), bias, *call.shape.geometry).float()


class PrecisionAction(Action):
    """It takes the dense layers, and in bfloat16 the convolutions that no other knob has."""

    probes = (None,)

    def join(self, actions: Mapping[str, Action]) -> None:
        self._linear = actions.get("linear")
        takes_convolutions = self.value == "bf16" and "conv" not in actions
        if self.value:
            self.functions = {*linear.FUNCTIONS, *(conv.AXES if takes_convolutions else ())}

    def _convolve(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        call = conv.parsed(function, *args, **kwargs)
        if call is None:
            return None
        is_served = call.x.dtype is torch.float32 and _has_bf16() and saves_plainly()
        self.reach.note(layer_of(call.weight), is_served)
        return _convolution_in_bf16(function, call) if is_served else None

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in conv.AXES:
            return self._convolve(function, args, kwargs)
        call = linear.FUNCTIONS[function](*args, **kwargs)
        if call is None:
            return None
        product = _dense_in_bf16 if self.value == "bf16" else _dense_in_int8
        output = product(call) if linear.onednn_serves(call) else None
        self.reach.note(layer_of(call.weight), output is not None)
        if not isinstance(self._linear, LinearAction):
            return output
        if output is None:
            return self._linear.call(function, args, kwargs)
        self._linear.note(call, "onednn")
        return output

    def read_back(self, module: torch.nn.Module) -> Any:
        return self.value if self.reach else "none"

    def offered(self, module: torch.nn.Module, training: bool) -> tuple[Any, ...]:
        if not any(each.dim() > 1 and each.dtype is torch.float32 for each in module.parameters()):
            return ()
        return ("bf16",) if training else ("bf16", "int8")


ACTION = PrecisionAction
