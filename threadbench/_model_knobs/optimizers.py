"""Optimizer steps in one pass over memory, which is a part of ``fuse``.

torch's fused functions stand in for its loops over tensors. So no optimizer object is touched, and
its groups and state are saved as stock's are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..kernels._torch_private import is_unobserved, optimizer_functions
from .operators.tensors import is_float32

Serves = Callable[[Sequence[Any], dict[str, Any]], bool]  # from a loop's args and kwargs


def _are_alike(weights: Sequence[Any], *others: Sequence[Any]) -> bool:
    """Return whether all the tensors are contiguous float32, with the shapes of their weights.

    The fused kernels walk through each tensor's memory, and check neither size nor layout.
    """
    return bool(weights) and all(
        is_float32(tensor) and tensor.is_contiguous() and tensor.shape == weight.shape
        for tensors in (weights, *others)
        for tensor, weight in zip(tensors, weights, strict=False)
    )


def _serves_adam(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    weights, gradients, means, squares, largest, steps = args
    if kwargs["capturable"] or kwargs["differentiable"]:
        return False
    has_plain_steps = all(is_float32(each) and each.dim() == 0 for each in steps)
    return has_plain_steps and _are_alike(weights, gradients, means, squares, largest)


def _serves_sgd(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Return whether an SGD step can be fused. The step that creates momentum buffers cannot."""
    return _are_alike(*args)


_SERVES: dict[str, Serves] = {"adam": _serves_adam, "sgd": _serves_sgd}  # AdamW runs Adam's


class FusedOptimizers:
    """A patch that runs Adam and SGD steps through torch's fused functions, and counts them.

    With ``only_watches``, it counts the steps that it could fuse and leaves them unchanged.
    """

    def __init__(self, only_watches: bool = False) -> None:
        self.steps = 0
        self._only_watches = only_watches
        self._undo: list[tuple[Any, str, Any, Any]] = []

    def _stand_in(self, loop: Any, fused: Any, serves: Serves) -> Callable[..., None]:
        def step(*args: Any, **kwargs: Any) -> None:
            is_plain = not (torch.compiler.is_compiling() or torch.is_grad_enabled())
            is_served = is_plain and bool(self._undo) and is_unobserved() and serves(args, kwargs)
            if is_served:
                self.steps += 1
            if not is_served or self._only_watches:
                loop(*args, **kwargs)
                return
            fused(*args, **kwargs)
            torch.autograd.graph.increment_version(args[0])

        return step

    def install(self) -> None:
        for name, serves in _SERVES.items():
            home, loop_name, fused = optimizer_functions(name)
            loop = getattr(home, loop_name)
            stand_in = self._stand_in(loop, fused, serves)
            setattr(home, loop_name, stand_in)
            self._undo.append((home, loop_name, loop, stand_in))

    def remove(self) -> None:
        while self._undo:
            home, name, loop, stand_in = self._undo.pop()
            if getattr(home, name) is stand_in:
                setattr(home, name, loop)
