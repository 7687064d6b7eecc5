"""Images that only a graph's own nodes can see, and that may therefore lie in any layout.

Inside a graph, a bare tensor is exactly what stock would have. ``PrivateImages`` stand for a tensor
that stock would have contiguous. They become that tensor before anything else gets to see them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ...kernels._native.operands import IN_ORDER, LAST
from ...kernels._torch_private import is_plain
from ..operators.tensors import copied, has_layout, is_float32, laid_out, needs_gradient


class PrivateImages:
    """A four-axis tensor that is internal to a graph, and so may have any layout.

    The graph may read its sizes, type and device, but nothing else.
    """

    __slots__ = ("tensor",)
    ATTRIBUTES = frozenset({"shape", "ndim", "dtype", "device", "size", "dim", "numel"})

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __getattr__(self, name: str) -> Any:
        if name not in self.ATTRIBUTES:
            raise AttributeError(name)
        return getattr(self.tensor, name)


def is_first_order(gradient: Tensor) -> bool:
    """Return whether a backward pass may use our kernels: nothing is recording or batching it."""
    return not torch.is_grad_enabled() and is_plain(gradient)


def gradient_in(gradient: Tensor, layout: torch.memory_format) -> Tensor:
    if is_first_order(gradient):
        return laid_out(gradient, layout)
    return gradient.contiguous(memory_format=layout) if is_plain(gradient) else gradient


class _ChangeLayout(torch.autograd.Function):
    """An autograd node that copies images to one layout, and their gradient to the other."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, layout: torch.memory_format) -> Tensor:
        ctx.layout = LAST if layout == IN_ORDER else IN_ORDER
        return copied(images, layout)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return gradient_in(gradient, ctx.layout), None


def _changed(images: Tensor, layout: torch.memory_format) -> Any:
    if needs_gradient(images):
        return _ChangeLayout.apply(images, layout)  # type: ignore[no-untyped-call]
    return laid_out(images, layout)


def exposed(value: Any) -> Any:
    """Return a value as stock would have it, with any ``PrivateImages`` made contiguous tensors."""
    if type(value) is list or type(value) is tuple:
        return type(value)(map(exposed, value))
    if type(value) is not PrivateImages:
        return value
    return value.tensor if has_layout(value.tensor, IN_ORDER) else _changed(value.tensor, IN_ORDER)


def can_join(value: Any) -> bool:
    """Return whether an operand may be passed to an operator together with ``PrivateImages``.

    That is so if stock's result is still contiguous with it among the operands.
    """
    if not isinstance(value, Tensor):
        return True
    return is_float32(value) and (
        value.dim() < 2 or (value.dim() == 4 and has_layout(value, IN_ORDER))
    )


def joined(value: Any) -> Any:
    """Convert an operand that passed ``can_join`` for an operator on channels-last images."""
    if type(value) is list or type(value) is tuple:
        return type(value)(map(joined, value))
    if type(value) is PrivateImages:
        return value.tensor
    return _changed(value, LAST) if isinstance(value, Tensor) and value.dim() == 4 else value


def _operands(args: Any, kwargs: dict[str, Any]) -> Iterator[Any]:
    for value in (*args, *kwargs.values()):
        yield from value if type(value) is list or type(value) is tuple else (value,)


def as_stock(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    return function(*exposed(tuple(args)), **{name: exposed(v) for name, v in kwargs.items()})


def apply(function: Callable[..., Any], in_place: bool, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a torch operator that accepts any layout, on operands that may be ``PrivateImages``.

    Where possible they keep their layout, and the result is ``PrivateImages`` too.
    """
    operands = list(_operands(args, kwargs))
    changed = operands[:1] if in_place else operands
    if not any(type(each) is PrivateImages for each in changed) or not all(map(can_join, operands)):
        return as_stock(function, args, kwargs)
    return PrivateImages(
        function(*joined(tuple(args)), **{k: joined(v) for k, v in kwargs.items()})
    )
