"""Sending a module's calls to the knobs that want them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import views

Route = Callable[[Any, Any, dict[str, Any]], Any]  # from a function, its args and its kwargs


class Router(TorchFunctionMode):
    """Acts in the calling thread only, while it is entered."""

    is_threadbench = True  # another copy of the package, loaded by ``exec``, has another class

    def __init__(self, routes: Mapping[Any, Route]) -> None:
        super().__init__()
        self._routes = routes

    @property
    def is_idle(self) -> bool:
        return not self._routes

    def start(self) -> None:
        """Before the first call."""

    def settle(self) -> None:
        """Do the work that has been put off."""

    def stop(self) -> None:
        """After the last call."""

    def __enter__(self) -> Router:
        self.start()
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)  # type: ignore[no-untyped-call]
        self.stop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_compiling():  # that part of the model has its own kernels
            return func(*args, **kwargs or {})
        return self.dispatch(func, args, kwargs or {})

    def route(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in views.FUNCTIONS:
            return views.viewed(function, *args, **kwargs)
        output = (
            self._routes[function](function, args, kwargs) if function in self._routes else None
        )
        return function(*args, **kwargs) if output is None else output

    dispatch = route
