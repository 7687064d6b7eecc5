"""How many of a model's layers a knob has acted on."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch


def layer_of(weight: Any) -> Hashable:
    """What tells a layer from the others. A weight that is made anew each time has its shape."""
    if type(weight) is torch.nn.Parameter:
        return id(weight)
    if type(weight) is not torch.Tensor:
        return type(weight).__name__
    return id(weight._base) if type(weight._base) is torch.nn.Parameter else weight.shape


class Reach:
    """The layers that a knob was shown, and those among them that it did not leave to torch."""

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        self._reached: set[Hashable] = set()

    def note(self, layer: Hashable, is_reached: bool) -> None:
        self._seen.add(layer)
        if is_reached:
            self._reached.add(layer)

    def __bool__(self) -> bool:
        return bool(self._reached)

    def __str__(self) -> str:
        return f"{len(self._reached)} of {len(self._seen)}"
