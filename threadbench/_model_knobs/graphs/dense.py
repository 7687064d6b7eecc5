"""Dense layers in a graph that runs without the operator tier, as the compile backend's does."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import state
from ..knobs import ModelKnobs
from ..operators.tensors import is_float32, needs_gradient
from .chains import usable_knobs
from .private_images import is_first_order


def _product(knobs: ModelKnobs, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    with state.using(None):
        output = knobs.mm(left, right, bias)
        return functional.linear(left, right.t(), bias) if output is None else output


class _Linear(torch.autograd.Function):
    """A dense layer on our kernels. It saves the same tensors for backward as torch's product."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, knobs: ModelKnobs) -> Tensor:
        wants_x, wants_weight = ctx.needs_input_grad[:2]
        ctx.save_for_backward(x if wants_weight else None, weight if wants_x else None)
        ctx.knobs = knobs
        return _product(knobs, x, weight.t(), bias).detach()  # a view could not be changed later

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        def product(left: Tensor, right: Tensor) -> Tensor:
            return _product(ctx.knobs, left, right) if is_first_order(gradient) else left @ right

        x, weight = ctx.saved_tensors
        d_x = None if weight is None else product(gradient, weight)
        d_weight = None if x is None else product(gradient.t(), x)
        return d_x, d_weight, gradient.sum(0) if ctx.needs_input_grad[2] else None, None


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    knobs = usable_knobs()
    operands = (input, weight) if bias is None else (input, weight, bias)
    is_served = knobs and "mm" in knobs.operators and all(map(is_float32, operands))
    if not (knobs and is_served and input.dim() >= 2 == weight.dim() and input.numel()):
        return functional.linear(input, weight, bias)
    rows = input.flatten(0, -2)
    if needs_gradient(rows, weight, bias):
        output = _Linear.apply(rows, weight, bias, knobs)  # type: ignore[no-untyped-call]
    else:
        output = _product(knobs, rows, weight.t(), bias)
    return output if input.dim() == 2 else output.unflatten(0, input.shape[:-1])
