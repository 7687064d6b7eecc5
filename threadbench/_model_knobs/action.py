"""What a model knob does to a module, and to the calls that the module makes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from .._runtimes.reading import Reading
from .reach import Reach
from .router import Route, Router


class Action(ABC):
    """One knob at one value. It keeps count of what really ran, for as long as it is used."""

    functions: Collection[Any] = ()  # those of torch's whose calls ``call`` is given
    probes: tuple[Any, ...] = ()  # values under which a pass shows what ``offered`` is to say

    def __init__(self, value: Any) -> None:
        self.value = value
        self.reach = Reach()

    def join(self, actions: Mapping[str, Action]) -> None:  # noqa: B027  (most knobs do not)
        """Learn which other knobs are set."""

    def convert(self, module: torch.nn.Module) -> None:  # noqa: B027  (most knobs do not)
        """Change a module before it is run."""

    def feed(self, tensor: Tensor) -> Tensor:
        """An input as the module is to get it."""
        return tensor

    def call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The call's result, or None to leave it to torch."""
        return None

    def mode(self, actions: Mapping[str, Action], routes: Mapping[Any, Route]) -> Router | None:
        """Its own router for one pass, if it has to see every call."""
        return None

    @abstractmethod
    def read_back(self, module: torch.nn.Module) -> Any:
        """The value that took effect in the passes so far."""

    def details(self) -> list[Reading]:
        return []

    @abstractmethod
    def offered(self, module: torch.nn.Module, training: bool) -> tuple[Any, ...]:
        """The values that can act on a module, after a pass under one of the ``probes``."""
