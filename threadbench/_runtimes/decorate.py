"""Running a function, generator or coroutine inside a scope, but only while it really runs."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from threadbench._runtimes.stack import Entry, own_stack


class _Resumer:
    """Holds a suspended body's scopes: the decorator's, and any that the body has open."""

    def __init__(self, entry: Callable[[], Entry]) -> None:
        self._entry = entry
        self._inner: list[Entry] = []

    def step(self, advance: Callable[[Any], Any], value: Any) -> Any:
        stack, outer = own_stack(), self._entry()
        stack.push(outer)
        try:
            for entry in self._inner:
                stack.push(entry)
            return advance(value)
        finally:
            self._inner = stack.entries[stack.entries.index(outer) + 1 :]
            for entry in (*reversed(self._inner), outer):
                stack.pop(entry)

    @types.coroutine
    def drive(self, body: Any) -> Generator[Any, Any, Any]:
        """``yield from body``, with the scopes open between each resume and the next suspend."""
        advance, value = body.send, None
        while True:
            try:
                yielded = self.step(advance, value)
            except StopIteration as stop:
                return stop.value
            try:
                advance, value = body.send, (yield yielded)
            except BaseException as error:  # noqa: BLE001  (it is the body's to handle)
                advance, value = body.throw, error


def scoped(function: Callable[..., Any], entry: Callable[[], Entry]) -> Callable[..., Any]:
    def plain(*args: Any, **kwargs: Any) -> Any:
        stack, opened = own_stack(), entry()
        stack.push(opened)
        try:
            return function(*args, **kwargs)
        finally:
            stack.pop(opened)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _Resumer(entry).drive(function(*args, **kwargs)))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await _Resumer(entry).drive(function(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        resumer, body = _Resumer(entry), function(*args, **kwargs)
        advance, value = body.asend, None
        while True:
            try:
                yielded = await resumer.drive(advance(value))
            except StopAsyncIteration:
                return
            try:
                advance, value = body.asend, (yield yielded)
            except BaseException as error:  # noqa: BLE001  (it is the body's to handle)
                advance, value = body.athrow, error

    if isinstance(function, type) or not callable(function):
        raise TypeError(f"a scope decorates a function or a method, not {function!r}")
    wrappers: dict[Callable[[Any], bool], Callable[..., Any]] = {
        inspect.isgeneratorfunction: generator,
        inspect.iscoroutinefunction: coroutine,
        inspect.isasyncgenfunction: async_generator,
    }
    wrapper = next((wrapper for test, wrapper in wrappers.items() if test(function)), plain)
    return functools.wraps(function)(wrapper)
