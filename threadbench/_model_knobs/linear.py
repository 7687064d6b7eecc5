"""The ``linear`` knob: dense layers and their gradients on oneDNN, in place of torch's BLAS.

In inference a weight is packed once, and kept for as long as it is known to be unchanged.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..kernels import _kept
from ..kernels._native import library, one_row
from ..kernels._native.autograd import is_first_order, needs_gradient
from .action import Action
from .eligibility import is_float32, is_unobserved, saves_plainly
from .reach import layer_of

# With an unpacked weight far larger than the cache, it is quicker to pack a few rows instead.
_FEW_ROWS = range(2, 65)
_LARGE_WEIGHT = 1 << 23
_CALLS_THAT_REPAY = 128  # for copying a weight out of its checkpoint, and then packing it
_ONE_ROW_CALLS_THAT_REPAY = 1024  # for one row, packing gains only a tenth
_USUAL_ROWS = 8  # oneDNN asks, and then packs alike for any number but one


class Dense(NamedTuple):
    """One call's operands: ``x @ weight.T + bias``."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    is_transposed: bool = False  # whether the weight is the transpose of that


def _of_linear(input: Any, weight: Any, bias: Any = None, **others: Any) -> Dense | None:
    return None if others else Dense(input, weight, bias)


def _of_addmm(input: Any, mat1: Any = None, mat2: Any = None, *more: Any, **others: Any) -> Any:
    """Some models' dense layers, GPT-2's among them, keep their weight transposed."""
    is_layer = isinstance(mat2, torch.nn.Parameter) and isinstance(mat1, Tensor)
    if more or others or not is_layer or not mat1.dim() == mat2.dim() == 2:
        return None
    return Dense(mat1, mat2, input, is_transposed=True)


FUNCTIONS: dict[Any, Callable[..., Dense | None]] = {
    torch.nn.functional.linear: _of_linear,
    torch.addmm: _of_addmm,
}


@cache
def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def onednn_serves(call: Dense) -> bool:
    x, weight, bias, is_transposed = call
    if not (is_float32(x) and is_float32(weight) and (bias is None or is_float32(bias))):
        return False
    sizes = x.shape
    weight_sizes = weight.shape[::-1] if is_transposed else weight.shape
    return (
        len(sizes) >= 2 == len(weight_sizes)
        and sizes[-1] == weight_sizes[1]
        and (bias is None or bias.shape == weight_sizes[:1])
        and 0 not in sizes
        and weight_sizes[0] > 0
        and _has_onednn()
        and is_unobserved()
        and saves_plainly()
    )


def pack(weight: Tensor) -> Any:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), _USUAL_ROWS)


def pointwise(left: Tensor, right: Tensor, bias: Tensor | None) -> Any:
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Any:
    """``left @ right.T + bias``. oneDNN is quick only if ``right`` has no gaps."""
    has_gaps = not (right.is_contiguous() or right.t().is_contiguous())
    return pointwise(left, right.contiguous() if has_gaps else right, bias)


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    is_large = weight.numel() >= _LARGE_WEIGHT and weight.is_contiguous()
    if not (is_large and x.dim() == 2 and len(x) in _FEW_ROWS):
        return _product(x, weight, bias)
    output = _product(weight, x).t().clone(memory_format=torch.contiguous_format)
    return output if bias is None else output.add_(bias)


class OnednnLinear(torch.autograd.Function):
    """oneDNN's operator has no gradient of its own."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        wants_x, wants_weight, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if wants_weight else None, weight if wants_x else None)
        ctx.is_transposed = not weight.is_contiguous()
        return _forward(x, weight, bias).detach()  # a view could not be changed in place later

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        product = _product if is_first_order(gradient) else torch.nn.functional.linear
        rows = gradient.reshape(-1, gradient.shape[-1])
        d_x = None if weight is None else product(gradient, weight.t())
        d_weight = None
        if x is not None:  # laid out as the weight is, or autograd would copy it
            columns = x.reshape(-1, x.shape[-1]).t()
            d_weight = (
                product(columns, rows.t()).t() if ctx.is_transposed else product(rows.t(), columns)
            )
        return d_x, d_weight, rows.sum(0) if ctx.needs_input_grad[2] else None


def on_onednn(call: Dense) -> Any:
    x, parameter, bias, is_transposed = call

    def weight() -> Tensor:  # a view that was held would count as another way to write to it
        return parameter.t() if is_transposed else parameter

    if needs_gradient(x, parameter, bias):
        return OnednnLinear.apply(x, weight(), bias)  # type: ignore[no-untyped-call]
    is_one_row = one_row.serves(x, parameter, bias) and library.is_available()
    calls = _ONE_ROW_CALLS_THAT_REPAY if is_one_row else _CALLS_THAT_REPAY
    form = "onednn", is_transposed
    packed = _kept.packed(parameter, form, lambda: pack(weight()), moved_at_call=calls)
    if packed is not None:
        return pointwise(x, packed, bias)
    # Asking for a weight's address would drop the other forms in which it is kept.
    if is_one_row and not torch._C._is_cow_tensor(parameter):  # type: ignore[attr-defined]
        return one_row.multiply(x, parameter, bias, is_transposed)
    return _forward(x, weight(), bias)


class LinearAction(Action):
    """Sends dense layers to oneDNN. ``blas`` changes nothing, and only watches."""

    functions = FUNCTIONS
    probes = ("blas",)

    def __init__(self, value: str) -> None:
        super().__init__(value)
        self._ran: set[str] = set()
        self._onednn_could = False

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        call = FUNCTIONS[function](*args, **kwargs)
        if call is None:
            return None
        is_served = onednn_serves(call)
        is_routed = is_served and self.value == "onednn"
        self._onednn_could |= is_served
        self.note(call, "onednn" if is_routed else "blas")
        return on_onednn(call) if is_routed else None

    def note(self, call: Dense, engine: str) -> None:
        self._ran.add(engine)
        self.reach.note(layer_of(call.weight), engine == self.value)

    def read_back(self, module: torch.nn.Module) -> Any:
        return "onednn" if "onednn" in self._ran else "blas" if self._ran else "none"

    def offered(self, module: torch.nn.Module, training: bool) -> tuple[Any, ...]:
        return ("blas", "onednn") if self._onednn_could else ()


ACTION = LinearAction
