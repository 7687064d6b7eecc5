"""A replacement for ``Module.__call__``, which is how a program's models are found.

torch's own global hooks would show in every module, and would take each off its quickest path.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from enum import Enum
from typing import Any, Protocol

import torch
from torch.nn import Module, parallel

from .._runtimes.reading import Reading
from .._settings.knobs.model import READ_BACK
from ..kernels import _torch_private as private
from . import compile, state
from .graphs import capture, sequential
from .knobs import ModelKnobs
from .outline import outline


class Observer(Protocol):
    """A listener that is told before and after each outermost model call."""

    def before(self, model: Module, args: Any, kwargs: dict[str, Any]) -> None: ...

    def after(self, model: Module, output: Any) -> None: ...


class _Place(Enum):
    """Whether a thread is inside a model's call, and whether graphs may still be captured there."""

    OUTSIDE = "outside any model"
    OPEN = "in a model whose layers may still be captured"
    DECIDED = "in a module under which nothing more is captured"


class _Thread(threading.local):
    """The ``_Place`` of each thread."""

    place = _Place.OUTSIDE


_thread = _Thread()
stock_call: Callable[..., Any] = Module.__call__
for_process: ModelKnobs | None = None
observer: Observer | None = None
_is_installed = False


def _within(
    place: _Place, knobs: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    before = _thread.place, state.thread.knobs
    _thread.place, state.thread.knobs = place, knobs
    try:
        return call(*args, **kwargs)
    finally:
        _thread.place, state.thread.knobs = before


def _with_graphs(knobs: ModelKnobs, module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a module through a captured graph if it has one or is due one, else layer by layer."""

    def in_parts(is_open: bool) -> Any:
        if not is_open:
            return _within(_Place.DECIDED, knobs, stock_call, module, *args, **kwargs)
        if graph := sequential.graph_of(module, args, kwargs):
            return graph()
        return stock_call(module, *args, **kwargs)

    return capture.run(knobs, stock_call, module, args, kwargs, in_parts)


def run(module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a module under the knobs that hold, without telling the observer."""
    knobs = for_process if state.thread.knobs is state.UNSET else state.thread.knobs
    if not isinstance(knobs, ModelKnobs):  # none hold, or they are the other copy's to apply
        return _within(_Place.DECIDED, state.thread.knobs, stock_call, module, *args, **kwargs)
    found = outline(module)
    if found.is_compiled or not private.is_unobserved():
        return _within(_Place.DECIDED, None, stock_call, module, *args, **kwargs)
    knobs.has_met_a_model |= found.has_weights
    place = _Place.DECIDED
    if knobs.compiles and found.has_weights:
        if not isinstance(module, parallel.DistributedDataParallel):
            return _within(place, knobs, compile.run, knobs, stock_call, module, args, kwargs)
        place = _Place.OPEN
    elif capture.may_gain(knobs, found) and capture.is_allowed(module):
        return _within(_Place.OPEN, knobs, _with_graphs, knobs, module, args, kwargs)
    return _within(place, knobs, stock_call, module, *args, **kwargs)


def _call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling() or private.is_under_dynamo():
        return stock_call(module, *args, **kwargs)
    place = _thread.place
    if place is _Place.DECIDED or private.is_empty(module):
        return stock_call(module, *args, **kwargs)
    told = observer
    if place is _Place.OPEN or told is None or not _is_model_call(module):
        return run(module, args, kwargs)
    told.before(module, args, kwargs)
    output = run(module, args, kwargs)
    told.after(module, output)
    return output


def _is_model_call(module: Module) -> bool:
    """Return whether a call counts as a model's: it has weights, outside backward and tracing.

    This excludes a loss, and a layer that checkpointing runs again.
    """
    return outline(module).has_weights and not (private.is_in_backward() or private.is_tracing())


def set_installed(is_wanted: bool) -> None:
    """Install or remove the replacement for ``Module.__call__``.

    If other code has since wrapped the replacement, it stays in place and passes the calls on.
    """
    global _is_installed, stock_call
    if is_wanted and not _is_installed:
        stock_call = Module.__call__
        Module.__call__ = _call  # type: ignore[method-assign]
        _is_installed = True
    elif not is_wanted and Module.__call__ is _call:
        Module.__call__ = stock_call  # type: ignore[method-assign]
        _is_installed = False


def read_back() -> list[Reading]:
    own = for_process.read_back() if for_process else []
    return own or getattr(stock_call, READ_BACK, list)()


setattr(_call, READ_BACK, read_back)
