"""Sends the calls of a model to what ``conv``, ``linear`` and ``fuse`` ask for."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from threadbench._model_knobs import conv, linear, views
from threadbench._model_knobs.fuse.fuser import Fuser
from threadbench._model_knobs.fuse.steps import Step
from threadbench._settings.settings import Settings
from threadbench.kernels._native import library

# Settings under which a pass shows what can act on a model. The second keeps stock's layouts.
SURVEYS = (
    Settings(conv="winograd", linear="blas", fuse=True),
    Settings(conv="im2col", linear="blas"),
)


@dataclass
class Tally:
    """What really ran, call by call."""

    convolutions: Counter[str] = field(default_factory=Counter)  # by algorithm
    engines: set[str] = field(default_factory=set)  # what ran those
    dense: Counter[str] = field(default_factory=Counter)  # by library
    onednn_could: bool = False  # run one of those
    fused: Counter[type[Step]] = field(default_factory=Counter)

    def read_back(self, settings: Settings) -> dict[str, Any]:
        """Each of the three knobs that is set, as it took effect."""
        found: dict[str, Any] = {}
        if settings.conv:
            found["conv"] = conv.took_effect(settings.conv, self.convolutions)
        if settings.linear:
            found["linear"] = "onednn" if self.dense["onednn"] else "blas" if self.dense else "none"
        if settings.fuse is not None:
            found["fuse"] = bool(self.fused)
        return found

    def offered(self, training: bool) -> dict[str, tuple[Any, ...]]:
        """The values that can act on a model, if this is the tally of one of the SURVEYS."""
        knobs: dict[str, tuple[Any, ...]] = {}
        if self.convolutions:
            has_onednn = (
                set(self.convolutions) != {conv.STOCK} and torch.backends.mkldnn.is_available()
            )
            knobs["conv"] = ("im2col", "direct") if has_onednn else ("im2col",)
        if self.convolutions["winograd"]:
            knobs["conv"] += ("winograd",)
        if self.onednn_could:
            knobs["linear"] = ("blas", "onednn")
        if any(step.has_fused_gradient or not training for step in self.fused):
            knobs["fuse"] = (True, False)
        return knobs


def has_work(settings: Settings) -> bool:
    return bool(settings.conv or settings.linear or settings.fuse)


class Router(TorchFunctionMode):
    """Acts in the calling thread only, while it is entered."""

    def __init__(self, settings: Settings, tally: Tally) -> None:
        super().__init__()
        self._settings = settings
        self._tally = tally
        self._fuser = Fuser(tally.fused) if settings.fuse and library.is_available() else None

    def __enter__(self) -> Router:
        if self._fuser:
            self._fuser.start()
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)  # type: ignore[no-untyped-call]
        if self._fuser:
            self._fuser.stop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():  # that part of the model has its own kernels
            return func(*args, **kwargs)
        if self._fuser:
            return self._fuser.intercept(self._convolve, self._run, func, args, kwargs)
        return self._route(func, args, kwargs)

    def _route(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        is_routed = func in conv.AXES and self._settings.conv
        output = self._convolve(func, args, kwargs) if is_routed else None
        return self._run(func, args, kwargs) if output is None else output

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Anything but a convolution that has been routed."""
        output = None
        if func in linear.FUNCTIONS and self._settings.linear:
            output = self._multiply(linear.FUNCTIONS[func](*args, **kwargs))
        elif func in views.FUNCTIONS:
            return views.viewed(func, *args, **kwargs)
        return func(*args, **kwargs) if output is None else output

    def _convolve(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """With ``fuse`` alone the algorithm is left to us, and the compiled ones fuse the most."""
        call = conv.parsed(func, *args, **kwargs)
        algorithm = None
        if call is not None:
            trained = torch.is_grad_enabled() and call.weight.requires_grad
            asked = self._settings.conv or "winograd"
            algorithm = conv.algorithm_for(asked, call.shape, call.x.dtype, trained)
        self._tally.convolutions[algorithm.name if algorithm else conv.STOCK] += 1
        if call is None or algorithm is None:
            return None
        self._tally.engines.add(algorithm.engine)
        return self._fuser.convolve(call, algorithm) if self._fuser else call.by(algorithm)

    def _multiply(self, call: linear.Dense | None) -> Any:
        if call is None:
            return None
        is_served = linear.onednn_serves(call)
        is_routed = is_served and self._settings.linear == "onednn"
        self._tally.onednn_could |= is_served
        self._tally.dense["onednn" if is_routed else "blas"] += 1
        return linear.on_onednn(call) if is_routed else None
