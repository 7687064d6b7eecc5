"""The model knobs as a treatment of any program's modules. No module is changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch.nn import Module, parallel

from ..._runtimes.reading import Reading
from ..._settings.knobs.model import NOT_REACHED
from .. import linear
from ..applied import ModelKnobs
from ..fuse.optimizers import FusedOptimizers
from ..router import Router
from . import hook
from .layouts import LayoutKeeper
from .outline import Outline


class ProgramKnobs:
    """A router costs time on each of torch's calls, so it is put around as little as will do.

    That is a whole network of convolutions, or else each dense layer.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._knobs = ModelKnobs(values)
        self._optimizers = FusedOptimizers()
        routes = self._knobs.routes
        self._dense_routes = {each: routes[each] for each in linear.FUNCTIONS if each in routes}
        changes_images = values.get("memory_format") or values.get("fuse")
        self._wants_images = changes_images or len(routes) > len(self._dense_routes)
        self._has_met_a_model = False

    def install(self) -> None:
        if self._values.get("fuse"):
            self._optimizers.install()

    def remove(self) -> None:
        self._optimizers.remove()

    def _compiled(self, module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
        assert self._knobs.compiler is not None
        return self._knobs.compiler.run(module, partial(hook.stock_call, module), args, kwargs)

    def _on_images(self, module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
        with LayoutKeeper(self._knobs.router(), self._knobs.actions.get("memory_format")):
            return hook.as_stock(module, args, kwargs)

    def _on_dense(self, module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
        with Router(self._dense_routes):
            return hook.as_stock(module, args, kwargs)

    def runner(self, module: Module, found: Outline) -> Callable[..., Any] | None:
        if found.weight is None:
            return None
        self._has_met_a_model = True
        if self._knobs.compiler:
            return None if isinstance(module, parallel.DistributedDataParallel) else self._compiled
        if found.has_images and self._wants_images:
            return self._on_images
        return self._on_dense if found.is_dense and self._dense_routes else None

    def read_back(self) -> list[Reading]:
        """A knob has taken effect once it has reached a layer. Another reading says how many."""
        readings = []
        for name, action in self._knobs.actions.items() if self._has_met_a_model else ():
            has_acted = action.reach or (name == "fuse" and self._optimizers.steps)
            is_off = action.value is False
            readings += [
                Reading("model", name, action.value if has_acted or is_off else NOT_REACHED),
                Reading("model", f"{name} layers", str(action.reach)),
                *action.details(),
            ]
        if self._optimizers.steps:
            readings.append(Reading("model", "fused optimizer", True))
        return readings
