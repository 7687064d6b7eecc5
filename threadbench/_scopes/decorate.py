"""Running a function, generator or coroutine inside a scope, but only while it really runs."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from .stack import OpenScope, own_stack


class _Resumer:
    """A driver that opens a generator's or coroutine's scopes each time that it resumes.

    They are the decorator's scope and any that the body has open, and they close when it suspends.
    """

    def __init__(self, entry: Callable[[], OpenScope]) -> None:
        self._entry = entry
        self._inner: list[OpenScope] = []

    def step(self, advance: Callable[[Any], Any], value: Any) -> Any:
        stack = own_stack()
        outer = self._entry()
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
        advance = body.send
        value = None
        while True:
            try:
                yielded = self.step(advance, value)
            except StopIteration as stop:
                return stop.value
            try:
                advance = body.send
                value = yield yielded
            except BaseException as error:  # noqa: BLE001  (it is the body's to handle)
                advance = body.throw
                value = error


def scoped(function: Callable[..., Any], entry: Callable[[], OpenScope]) -> Callable[..., Any]:
    def plain(*args: Any, **kwargs: Any) -> Any:
        stack = own_stack()
        opened = entry()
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
        resumer = _Resumer(entry)
        body = function(*args, **kwargs)
        advance = body.asend
        value = None
        while True:
            try:
                yielded = await resumer.drive(advance(value))
            except StopAsyncIteration:
                return
            try:
                advance = body.asend
                value = yield yielded
            except BaseException as error:  # noqa: BLE001  (it is the body's to handle)
                advance = body.athrow
                value = error

    if isinstance(function, type) or not callable(function):
        raise TypeError(f"a scope decorates a function or a method, not {function!r}")
    wrappers: dict[Callable[[Any], bool], Callable[..., Any]] = {
        inspect.isgeneratorfunction: generator,
        inspect.iscoroutinefunction: coroutine,
        inspect.isasyncgenfunction: async_generator,
    }
    wrapper = next((wrapper for test, wrapper in wrappers.items() if test(function)), plain)
    return functools.wraps(function)(wrapper)
