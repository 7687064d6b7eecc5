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

from .._runtimes.reading import Reading
from ..kernels import _algorithms, _shape
from ..kernels._algorithms import Algorithm
from ..kernels._native import library
from ..kernels._shape import Shape
from .action import Action
from .eligibility import is_ordinary, is_unobserved
from .reach import layer_of

AXES = {torch.conv1d: 1, torch.conv2d: 2, torch.conv3d: 3}
STOCK = "stock"


class ConvCall(NamedTuple):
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
) -> ConvCall | None:
    """None for a call that only torch's own entry handles, or that it will refuse in its words."""
    for operand in (input, weight) if bias is None else (input, weight, bias):
        if not is_ordinary(operand) or operand.dtype is not input.dtype:
            return None
    sizes = tuple(input.shape)
    weight_sizes = tuple(weight.shape)
    if len(sizes) != AXES[function] + 2 or 0 in sizes or 0 in weight_sizes:
        return None
    if not is_unobserved() or (bias is not None and bias.shape != weight_sizes[:1]):
        return None
    try:
        shape = _shape.checked(sizes, weight_sizes, stride, padding, dilation, groups)
    except (TypeError, ValueError):  # such as more padding on one side than on the other
        return None
    return ConvCall(input, weight, bias, shape)


@lru_cache(maxsize=4096)
def algorithm_for(asked: str, shape: Shape, dtype: torch.dtype, trained: bool) -> Algorithm | None:
    return _algorithms.for_layer(asked, shape, str(dtype).removeprefix("torch."), trained)


class ConvAction(Action):
    """Sends each convolution to an algorithm.

    ``ran`` counts the convolutions by their algorithms.
    """

    functions = AXES
    probes = ("winograd", "im2col")  # the second keeps stock's layouts

    def __init__(self, value: str) -> None:
        super().__init__(value)
        self.ran: Counter[str] = Counter()
        self._engines: set[str] = set()

    def choose(self, function: Any, args: Any, kwargs: Any) -> tuple[ConvCall, Algorithm] | None:
        call = parsed(function, *args, **kwargs)
        algorithm = None
        if call is not None:
            trained = torch.is_grad_enabled() and call.weight.requires_grad
            algorithm = algorithm_for(self.value, call.shape, call.x.dtype, trained)
        self.ran[algorithm.name if algorithm else STOCK] += 1
        is_served = algorithm and (algorithm.name == self.value or algorithm.engine == "compiled")
        self.reach.note(layer_of(args[1] if len(args) > 1 else kwargs["weight"]), bool(is_served))
        if call is None or algorithm is None:
            return None
        self._engines.add(algorithm.engine)
        return call, algorithm

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        chosen = self.choose(function, args, kwargs)
        return chosen and ConvCall.by(*chosen)

    def read_back(self, module: torch.nn.Module) -> Any:
        """Winograd leaves some layers to the others."""
        allowed = {self.value, "direct", "im2col"} if self.value == "winograd" else {self.value}
        if self.value in self.ran and set(self.ran) <= allowed:
            return self.value
        return "+".join(sorted(self.ran)) or "none"

    def details(self) -> list[Reading]:
        ran = self._engines
        return [Reading("threadbench", "kernels", library.what_ran(ran))] if ran else []

    def offered(self, module: torch.nn.Module, training: bool) -> tuple[Any, ...]:
        can_run = {
            "im2col": bool(self.ran),
            "direct": bool(self.ran.keys() - {STOCK}) and torch.backends.mkldnn.is_available(),
            "winograd": "winograd" in self.ran,
        }
        return tuple(name for name, can in can_run.items() if can)


ACTION = ConvAction
