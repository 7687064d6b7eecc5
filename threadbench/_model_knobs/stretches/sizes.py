"""Sizes that may differ from call to call, and the Python source that works them out.

Lowering is ordinary code on integers. Where one of those is a ``Symbol``, each sum or product adds
a line to the source, and each comparison adds a guard that later calls must pass as well.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

Size = Any  # an int or a Symbol
_ARITHMETIC = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv,
    "%": operator.mod,
}  # fmt: skip
_COMPARISONS = {"==": operator.eq, "<": operator.lt, "<=": operator.le}


class Source:
    """The Python source of a generated function, which returns None as soon as a guard fails."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[str, Any] = {}  # the function's globals
        self._symbols: dict[str, Symbol] = {}
        self._guards: set[str] = set()

    def symbol(self, code: str, example: int = 0) -> Symbol:
        """A variable with the value of ``code``, which is ``example`` in the present call."""
        if code not in self._symbols:
            self._symbols[code] = Symbol(self, f"v{len(self._symbols)}", example)
            self.lines.append(f"{self._symbols[code]} = {code}")
        return self._symbols[code]

    def guard(self, condition: str) -> None:
        if condition not in self._guards:
            self._guards.add(condition)
            self.lines.append(f"if not ({condition}): return None")

    def constant(self, value: Any) -> str:
        """Add an object to the generated function's globals, and return its name there."""
        name = f"c{id(value)}"
        self.names[name] = value
        return name

    def function(self, parameter: str) -> Callable[..., Any]:
        text = "\n    ".join([f"def run({parameter}):", *self.lines])
        exec(compile(text, "<threadbench stretch>", "exec"), self.names)
        function: Callable[..., Any] = self.names.pop("run")
        return function


def example_of(size: Size) -> int:
    """Return a size's value in the present call, without adding a guard.

    Later calls may differ, so use the value only for choices that affect speed and not results.
    """
    return size.example if type(size) is Symbol else int(size)


def _arithmetic(sign: str, is_reflected: bool = False) -> Callable[[Symbol, Any], Any]:
    neutral = 0 if sign in "+-" else None if sign == "%" else 1

    def method(self: Symbol, other: Any) -> Any:
        left, right = (other, self) if is_reflected else (self, other)
        if type(other) is float:
            return _ARITHMETIC[sign](*(int(x) if x is self else x for x in (left, right)))
        if type(other) is int and other == neutral and (sign in "+*" or not is_reflected):
            return self
        if type(other) is int and other == 0 and sign == "*":
            return 0
        if type(other) not in (int, Symbol):
            return NotImplemented
        if sign in "+*":
            left, right = sorted((left, right), key=repr)
        example = _ARITHMETIC[sign](example_of(left), example_of(right))
        return self.source.symbol(f"{left} {sign} {right}", example)

    return method


def _comparison(sign: str, is_negated: bool = False) -> Callable[[Symbol, Any], Any]:
    def method(self: Symbol, other: Any) -> Any:
        if type(other) not in (int, Symbol):
            return NotImplemented
        holds = _COMPARISONS[sign](self.example, example_of(other))
        if other is not self:
            self.source.guard(f"{'' if holds else 'not '}{self} {sign} {other}")
        return holds != is_negated

    return method


class Symbol:
    """An integer that is known only when a program runs.

    Calling ``int`` on it adds a guard that fixes it at its present value.
    """

    __slots__ = ("example", "name", "source")

    def __init__(self, source: Source, name: str, example: int) -> None:
        self.source, self.name, self.example = source, name, example

    def __repr__(self) -> str:
        return self.name

    def __index__(self) -> int:
        self.source.guard(f"{self} == {self.example}")
        return self.example

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return 0 - self

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", True)
    __eq__, __ne__ = _comparison("=="), _comparison("==", True)
    __lt__, __ge__ = _comparison("<"), _comparison("<", True)
    __le__, __gt__ = _comparison("<="), _comparison("<=", True)
    __hash__ = None  # type: ignore[assignment]


def larger(one: Size, other: Size) -> Size:
    """Return the larger of two sizes, without adding a guard on which one that is."""
    symbol = next((each for each in (one, other) if type(each) is Symbol), None)
    if symbol is None or one is other:
        return one if one is other else max(one, other)
    return symbol.source.symbol(f"max({one}, {other})", max(example_of(one), example_of(other)))
