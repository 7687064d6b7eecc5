"""The ``fuse`` knob: batch norm, a skip's add, ReLU and pooling run in the kernel before them.

What to fuse is found from the calls themselves. A convolution returns a tensor whose values are
still to be filled in, and so does each fusable step that is applied to it. Any other call to torch
fills them all in first. Results in between that nobody holds by then are never computed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from ..._runtimes.reading import Reading
from ...kernels._native import library
from ..action import Action
from ..conv import AXES, ConvAction
from ..router import Route, Router
from .fuser import Fuser
from .steps import Step


class _FusingRouter(Router):
    """Shows every call to a fuser first."""

    def __init__(self, routes: Mapping[Any, Route], conv: ConvAction, fuser: Fuser) -> None:
        super().__init__(
            {function: route for function, route in routes.items() if function not in AXES}
        )
        self._conv = conv
        self._fuser = fuser

    @property
    def is_idle(self) -> bool:
        return False

    def start(self) -> None:
        self._fuser.start()

    def settle(self) -> None:
        self._fuser.fill_all()

    def stop(self) -> None:
        self._fuser.stop()

    def _convolve(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        chosen = self._conv.choose(function, args, kwargs)
        return chosen and self._fuser.convolve(*chosen)

    def dispatch(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return self._fuser.intercept(self._convolve, self.route, function, args, kwargs)


class FuseAction(Action):
    """Puts a fuser in front of the other knobs.

    ``fused`` counts the steps that ran inside a kernel.
    """

    probes = (True, False)

    def __init__(self, value: bool) -> None:
        super().__init__(value)
        self.fused: Counter[type[Step]] = Counter()
        self._own_conv = ConvAction("winograd")  # left to choose: the compiled ones fuse the most

    def mode(self, actions: Mapping[str, Action], routes: Mapping[Any, Route]) -> Router | None:
        if not (self.value and library.is_available()):
            return None
        conv = actions.get("conv", self._own_conv)
        assert isinstance(conv, ConvAction)
        return _FusingRouter(routes, conv, Fuser(self.fused, self.reach))

    def read_back(self, module: torch.nn.Module) -> Any:
        return bool(self.fused)

    def details(self) -> list[Reading]:
        return self._own_conv.details()

    def offered(self, module: torch.nn.Module, training: bool) -> tuple[Any, ...]:
        can_fuse = any(step.has_fused_gradient or not training for step in self.fused)
        return (True, False) if can_fuse else ()


ACTION = FuseAction
