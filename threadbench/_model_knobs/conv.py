"""The ``conv`` knob: which algorithm each convolution gets.

torch's backend flags are process-wide, and leave torch free to choose. So the algorithm's own
operators are called, for the backward pass too.
"""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from threadbench._model_knobs.eligibility import is_ordinary, is_unobserved
from threadbench.kernels import _algorithms, _shape
from threadbench.kernels._algorithms import Algorithm
from threadbench.kernels._shape import Shape

AXES = {torch.conv1d: 1, torch.conv2d: 2, torch.conv3d: 3}
STOCK = "stock"


class Convolution(NamedTuple):
    """One call's operands and checked sizes."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    shape: Shape

    def by(self, algorithm: Algorithm) -> Any:
        return algorithm.convolve(self.x, self.weight, self.bias, self.shape)


def parsed(
    function: Any,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Convolution | None:
    """None for a call that only torch's own entry handles, or that it will refuse in its words."""
    for operand in (input, weight) if bias is None else (input, weight, bias):
        if not is_ordinary(operand) or operand.dtype is not input.dtype:
            return None
    sizes, weight_sizes = tuple(input.shape), tuple(weight.shape)
    if len(sizes) != AXES[function] + 2 or 0 in sizes or 0 in weight_sizes:
        return None
    if not is_unobserved() or (bias is not None and bias.shape != weight_sizes[:1]):
        return None
    try:
        shape = _shape.checked(sizes, weight_sizes, stride, padding, dilation, groups)
    except (TypeError, ValueError):  # such as more padding on one side than on the other
        return None
    return Convolution(input, weight, bias, shape)


@lru_cache(maxsize=4096)
def algorithm_for(asked: str, shape: Shape, dtype: torch.dtype, trained: bool) -> Algorithm | None:
    return _algorithms.for_layer(asked, shape, str(dtype).removeprefix("torch."), trained)


def took_effect(asked: str, ran: Counter[str]) -> str:
    """``asked`` if it did, or else what ran. Winograd leaves some layers to the others."""
    allowed = {asked, "direct", "im2col"} if asked == "winograd" else {asked}
    return asked if asked in ran and set(ran) <= allowed else "+".join(sorted(ran)) or "none"
