"""A summary of a module's layers and weights, which decides how the engine runs it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from torch import nn

from ..kernels._torch_private import is_compiled, tensor_tables

T = TypeVar("T")
_SHARE_OF_CONVOLUTIONS = 0.25  # of the layers with a matrix, for a graph of them all to be worth it


class PerModule(Generic[T]):
    """A cache of one value for each live module. It stores nothing on the modules themselves."""

    def __init__(self, make: Callable[[nn.Module], T]) -> None:
        self._make = make
        self._known: dict[int, tuple[weakref.ref[nn.Module], T]] = {}

    def __call__(self, module: nn.Module) -> T:
        key = id(module)
        known = self._known.get(key)
        if known is None:
            reference = weakref.ref(module, lambda _: self._known.pop(key, None))
            known = self._known[key] = reference, self._make(module)
        return known[1]


class Outline(NamedTuple):
    """A summary of a module and all its layers, taken when the module is first called.

    The summary bears only on speed, so it does no harm if the module has changed since.
    """

    layers: int
    has_weights: bool
    is_compiled: bool  # by the program itself
    has_convolutions: bool
    is_mostly_convolutions: bool
    matrices: int  # weights with two axes or more


def _outline(module: nn.Module) -> Outline:
    layers = list(module.modules())
    weights = list(module.parameters())
    # A lazy layer's weight has no shape yet.
    axes = [each.dim() for each in weights if not nn.parameter.is_lazy(each)]
    axes += [4 for each in layers if isinstance(each, nn.LazyConv2d) and tensor_tables(each)[0]]
    convolutions = axes.count(4)
    matrices = sum(each > 1 for each in axes)
    is_mostly = convolutions >= max(1, _SHARE_OF_CONVOLUTIONS * matrices)
    facts = bool(weights), is_compiled(module), convolutions > 0, is_mostly, matrices
    return Outline(len(layers), *facts)


outline = PerModule(_outline)
