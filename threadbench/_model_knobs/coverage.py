"""How many of a model's layers a knob has acted on."""

from __future__ import annotations

from collections.abc import Hashable

import torch
from torch import Tensor

from ..kernels._torch_private import base_of

MOST_LAYERS = 10_000  # a program may make new layers without end


def is_parameter(tensor: Tensor) -> bool:
    """Return whether a tensor is a parameter or a view of one."""
    return isinstance(base_of(tensor), torch.nn.Parameter)


class LayerCoverage:
    """A record of the layers that a knob has seen, and of which ones it has acted on."""

    def __init__(self) -> None:
        self._is_reached: dict[Hashable, bool] = {}

    def note(self, weight: Tensor, is_reached: bool) -> None:
        """Record whether the knob acted on the layer that has this weight.

        A layer is identified by its parameter or, if its weight is computed on each call, by the
        weight's shape.
        """
        base = base_of(weight)
        layer = id(base) if isinstance(base, torch.nn.Parameter) else weight.shape
        if not self._is_reached.get(layer) and len(self._is_reached) < MOST_LAYERS:
            self._is_reached[layer] = is_reached

    def __bool__(self) -> bool:
        return any(list(self._is_reached.values()))

    def __str__(self) -> str:
        return f"{sum(list(self._is_reached.values()))} of {len(self._is_reached)}"
