"""Catching those uses of an unfilled tensor that do not pass through the Router."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_FILL = "_threadbench_fill"


class Unfilled(Tensor):
    """A tensor's class until it has its values, so that another thread's use of it is noticed."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for leaf in tree_leaves((args, kwargs)):
            if isinstance(leaf, Tensor) and (fill := vars(leaf).get(_FILL)):
                fill()
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})


def mark(tensor: Tensor, fill: Callable[[], None]) -> None:
    vars(tensor)[_FILL] = fill
    tensor.__class__ = Unfilled


def unmark(tensor: Tensor) -> None:
    if type(tensor) is Unfilled:
        tensor.__class__ = Tensor  # type: ignore[assignment]
        del vars(tensor)[_FILL]


class FromCompiledCode(TorchDispatchMode):
    """Sees the operators that TorchScript and C++ extensions call.

    It is put on torch's stack directly: entering it would set flags that every thread shares.
    """

    def __init__(self, fill: Callable[[], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._fill = fill

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or its first call would import the compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._fill()
        with torch._C.DisableTorchFunction():
            return func(*args, **kwargs or {})

    def raise_(self) -> None:
        torch._C._push_on_torch_dispatch_stack(self)

    def lower(self) -> bool:
        """Takes it off the stack, unless the model has put a mode of its own on top."""
        depth = torch._C._len_torch_dispatch_stack()
        if not depth or torch._C._get_dispatch_stack_at(depth - 1) is not self:
            return False
        torch._C._pop_torch_dispatch_stack(None)
        return True
