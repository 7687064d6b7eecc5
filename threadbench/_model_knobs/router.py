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

    def __init__(self, routes: Mapping[Any, Route]) -> None:
        super().__init__()
        self._routes = routes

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
