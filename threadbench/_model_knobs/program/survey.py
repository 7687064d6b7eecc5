"""Which model knobs could act on a program, from watching its calls without changing one."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..._runtimes.reading import Reading
from ...kernels._native import library
from ...kernels._native.autograd import needs_gradient
from .. import conv, linear
from ..eligibility import saves_plainly
from ..fuse import steps
from ..fuse.fuser import is_fusable
from ..fuse.optimizers import FusedOptimizers
from ..router import Router
from . import hook
from .layouts import leans_last
from .outline import Outline


class _Watcher(Router):
    """Adds to ``offered`` the values that could act on the calls that it sees."""

    def __init__(self, offered: dict[str, set[Any]]) -> None:
        super().__init__({})
        self._offered = offered
        self._images: Callable[[], Tensor | None] = lambda: None  # the last convolution's

    def _offer(self, knob: str, value: Any) -> None:
        self._offered.setdefault(knob, set()).add(value)

    def _note_convolution(self, call: conv.ConvCall) -> None:
        trained = needs_gradient(call.weight)
        fastest = conv.algorithm_for("winograd", call.shape, call.x.dtype, trained)
        if fastest and (fastest.name == "winograd" or fastest.engine == "compiled"):
            self._offer("conv", "winograd")
        if call.x.dim() > 3 and not (leans_last(call.x) or leans_last(call.weight)):
            self._offer("memory_format", "channels_last")
        self._offer("precision", "bf16")

    def _note_dense(self, call: linear.Dense) -> None:
        self._offer("linear", "onednn")
        self._offer("precision", "bf16")
        if not needs_gradient(call.x, call.weight):
            self._offer("precision", "int8")

    def dispatch(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in linear.FUNCTIONS:
            dense = linear.FUNCTIONS[function](*args, **kwargs)
            if dense and linear.onednn_serves(dense):
                self._note_dense(dense)
        elif function in steps.READINGS and (images := self._images()) is not None:
            readings = steps.READINGS[function](*args, **kwargs)
            if any(each.images is images and is_fusable(each) for each in readings):
                self._offer("fuse", True)
        output = function(*args, **kwargs)
        call = conv.parsed(function, *args, **kwargs) if function in conv.AXES else None
        if call and call.x.dtype is torch.float32 and saves_plainly():
            self._note_convolution(call)
            if output.dim() == 4 and library.is_available():
                self._images = weakref.ref(output)
        return output


class Survey:
    """A treatment that watches the first call of each module, and the optimizers."""

    def __init__(self) -> None:
        self._offered: dict[str, set[Any]] = {}
        self._optimizers = FusedOptimizers(only_watches=True)
        self._watched: set[int] = set()

    def install(self) -> None:
        self._optimizers.install()

    def remove(self) -> None:
        self._optimizers.remove()

    def _watching(self, module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
        self._watched.add(id(module))
        self._offered["compile"] = {True}
        with _Watcher(self._offered):
            return hook.as_stock(module, args, kwargs)

    def runner(self, module: Module, found: Outline) -> Callable[..., Any] | None:
        if id(module) in self._watched:
            return hook.as_stock
        return self._watching if found.has_images or found.is_dense else None

    def read_back(self) -> list[Reading]:
        return []

    def offered(self) -> dict[str, list[Any]]:
        fused = {"fuse": {True}} if self._optimizers.steps else {}
        return {knob: sorted(values) for knob, values in (self._offered | fused).items()}
