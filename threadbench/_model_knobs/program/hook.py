"""Standing in for ``Module.__call__``, which is how a program's models are found.

torch's own global hooks would show in every module, and would take each off its quickest path.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from enum import Enum
from typing import Any, Protocol

import torch
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch.nn import Module

from ..._runtimes.reading import Reading
from ..._settings.knobs.model import READ_BACK
from ..eligibility import is_unobserved
from .outline import Outline, outline


class Treatment(Protocol):
    """What is done to the calls of a program's modules."""

    def install(self) -> None: ...

    def remove(self) -> None: ...

    def runner(self, module: Module, found: Outline) -> Callable[..., Any] | None:
        """What runs a call of this module and of all under it, or None to ask for each of those.

        It is given the module, its args and its kwargs.
        """

    def read_back(self) -> list[Reading]: ...


class Observer(Protocol):
    """Is told of each call of a model that no other model has made."""

    def before(self, model: Module, args: Any, kwargs: dict[str, Any]) -> None: ...

    def after(self, model: Module) -> None: ...


class _Place(Enum):
    """Where a thread is."""

    OUTSIDE = "outside any model"
    OPEN = "in a model whose layers are still to be looked at"
    DECIDED = "in a module that is treated as a whole, or left alone as a whole"


class _Thread(threading.local):
    """Each thread has its own place."""

    place = _Place.OUTSIDE


_thread = _Thread()
stock_call: Callable[..., Any] = Module.__call__
_treatment: Treatment | None = None
_observer: Observer | None = None
_is_installed = False


def _call_in(place: _Place, module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
    before = _thread.place
    _thread.place = place
    try:
        return stock_call(module, *args, **kwargs)
    finally:
        _thread.place = before


def as_stock(module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
    return _call_in(_Place.DECIDED, module, args, kwargs)


def _is_routed() -> bool:
    """As it is inside a ``tb.Model``, which has its own settings."""
    modes = map(torch._C._get_function_stack_at, range(torch._C._len_torch_function_stack()))
    return any(hasattr(mode, "is_threadbench") for mode in modes)


def as_treated(module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
    treatment = _treatment
    found = outline(module)
    if treatment is None or found.is_compiled or module._compiled_call_impl is not None:
        return as_stock(module, args, kwargs)
    if run := treatment.runner(module, found):
        is_free = found.is_on_cpu and is_unobserved() and not _is_routed()
        return (run if is_free else as_stock)(module, args, kwargs)
    return _call_in(_Place.OPEN, module, args, kwargs)


def _call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    if torch.compiler.is_compiling() or get_eval_frame_callback() is not None:
        return stock_call(module, *args, **kwargs)
    place = _thread.place
    if place is _Place.DECIDED or not (module._modules or module._parameters):
        return stock_call(module, *args, **kwargs)
    observer = _observer
    if place is _Place.OPEN or observer is None or not _is_model_call(module):
        return as_treated(module, args, kwargs)
    observer.before(module, args, kwargs)
    output = as_treated(module, args, kwargs)
    observer.after(module)
    return output


def _is_model_call(module: Module) -> bool:
    """A loss is no model, and neither is a layer that checkpointing runs again."""
    is_in_backward = torch._C._current_graph_task_id() != -1
    return outline(module).weight is not None and not is_in_backward and not torch._C._is_tracing()


def _update() -> None:
    """If another has stood in since, this one stays beneath it, and passes the calls on."""
    global _is_installed, stock_call
    is_wanted = _treatment is not None or _observer is not None
    if is_wanted and not _is_installed:
        stock_call = Module.__call__
        Module.__call__ = _call  # type: ignore[method-assign]
        _is_installed = True
    elif not is_wanted and Module.__call__ is _call:
        Module.__call__ = stock_call  # type: ignore[method-assign]
        _is_installed = False


def treat(treatment: Treatment | None) -> None:
    """From now on, in every thread."""
    global _treatment
    if _treatment is not None:
        _treatment.remove()
    _treatment = treatment
    if treatment is not None:
        treatment.install()
    _update()


def observe(observer: Observer | None) -> None:
    global _observer
    _observer = observer
    _update()


def read_back() -> list[Reading]:
    own = _treatment.read_back() if _treatment else []
    return own or getattr(stock_call, READ_BACK, list)()


setattr(_call, READ_BACK, read_back)
