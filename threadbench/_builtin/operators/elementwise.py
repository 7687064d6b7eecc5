"""Operators that pass over a tensor once or twice: ``activation``, ``softmax`` and ``dropout``."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from threadbench._builtin.operators.parts import FLOATS, inputs, passes, sizes
from threadbench._errors import InputError
from threadbench._settings.values import count
from threadbench._workloads.api import Phase, workload
from threadbench._workloads.signature import with_choices

_IN_TORCH = (
    "celu", "elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "logsigmoid",
    "mish", "relu", "relu6", "selu", "sigmoid", "softplus", "softshrink", "softsign", "tanh",
    "tanhshrink",
)  # fmt: skip
_COMPOSED: dict[str, Callable[[Any, Any], Any]] = {
    "lisht": lambda nn, x: x * x.tanh(),
    "logcosh": lambda nn, x: x + nn.softplus(-2 * x) - math.log(2),  # cosh itself overflows
    # torch's own random version has no float16 on the CPU.
    "rrelu": lambda nn, x: x.where(x >= 0, x * x.new_empty(x.shape).uniform_(1 / 8, 1 / 3)),
    "swish": lambda nn, x: nn.silu(x),
    "thresholded_relu": lambda nn, x: nn.threshold(x, 1.0, 0.0),
}
ACTIVATIONS = tuple(sorted((*_IN_TORCH, *_COMPOSED)))


@workload
@with_choices(function=ACTIVATIONS, dtype=FLOATS)
def activation(
    function: str = "relu", size: str = "1024x1024", dtype: str = "float32", device: str = "cpu"
) -> dict[str, Phase]:
    """One of 23 activation functions"""
    from torch.nn import functional

    composed = _COMPOSED.get(function)
    call = partial(composed, functional) if composed else getattr(functional, function)
    return passes(call, inputs(sizes("size", size, 5), dtype=dtype, device=device))


@workload
@with_choices(dtype=FLOATS)
def softmax(
    size: str = "1024x1024",
    log: bool = False,
    axis: int = -1,
    dtype: str = "float32",
    device: str = "cpu",
) -> dict[str, Phase]:
    """Softmax or log-softmax along an axis"""
    shape = sizes("size", size, 5)
    along = count("axis", axis, len(shape) - 1, -len(shape))
    return passes(
        lambda x: x.log_softmax(along) if log else x.softmax(along),
        inputs(shape, dtype=dtype, device=device),
    )


@workload
@with_choices(dtype=FLOATS)
def dropout(
    size: str = "1024x1024",
    p: float = 0.2,
    axis: int | None = None,
    dtype: str = "float32",
    device: str = "cpu",
) -> dict[str, Phase]:
    """Dropout by element, or of whole slices along an axis"""
    from torch.nn import functional

    shape = sizes("size", size, 5)
    if not 0 < p < 1:
        raise InputError(f"p {p} is not allowed: it must be between 0 and 1")
    operands = inputs(shape, dtype=dtype, device=device)
    if axis is None:
        return passes(lambda x: functional.dropout(x, p), operands)
    along = count("axis", axis, len(shape) - 1, -len(shape)) % len(shape)
    ones = operands[0].new_ones([length if at == along else 1 for at, length in enumerate(shape)])
    return passes(lambda x: x * functional.dropout(ones, p), operands)
