"""The list of operations that lowering a stretch produces, and the ways to add to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ...kernels._native import jobs
from ...kernels._native.jobs import Operation
from .sizes import Size, Symbol
from .strides import Layout, Sizes, count_of, dense_strides, merged, order_of, same_strides
from .values import Buffer, Elementwise, KernelCall, Value, require

_ROUNDING = {torch.bfloat16: Operation.TO_BFLOAT16, torch.float16: Operation.TO_FLOAT16}


class Choices(NamedTuple):
    """The convolutions and matrix products that the knobs allow a stretch to run."""

    convolution: str | None  # the algorithm that is asked for, or None to leave them to torch
    takes_products: bool


def broadcast(*all_sizes: Sizes) -> Sizes:
    found: list[Size] = [1] * max(map(len, all_sizes))
    for sizes in all_sizes:
        for axis, size in enumerate(sizes, len(found) - len(sizes)):
            if size != 1:
                require(found[axis] == 1 or found[axis] == size)
                found[axis] = size
    return tuple(found)


def spread(value: Value, sizes: Sizes) -> Value:
    """Return a value broadcast to ``sizes``, with a stride of 0 on each repeated axis."""
    own = (0 if size == 1 else step for size, step in zip(value.sizes, value.strides, strict=True))
    return value.laid(sizes, (*[0] * (len(sizes) - len(value.sizes)), *own))


def _leading_order(sources: Sequence[Any], sizes: Sizes) -> list[int]:
    """Return the axis order of the first source that is not broadcast, to read it sequentially."""
    values = [each for each in sources if isinstance(each, Value)]
    for value in sorted(values, key=lambda each: each.buffer.input is not None):
        if all(size == 1 or step != 0 for size, step in zip(sizes, value.strides, strict=True)):
            return order_of(sizes, value.strides)
    return list(range(len(sizes)))


class Recording:
    """The operations that lowering a stretch has produced.

    The ``early`` operations depend on the inputs alone, and run before all the others.
    """

    def __init__(self, choices: Choices) -> None:
        self.choices = choices
        self.early: list[Elementwise | KernelCall] = []
        self.operations: list[Elementwise | KernelCall] = []
        self.reached: list[tuple[str, Value]] = []  # each knob, with a weight that it acts on

    def new(self, sizes: Sizes, dtype: torch.dtype, order: Sequence[int] | None = None) -> Value:
        require(dtype in jobs.FLOATS)
        layout = Layout(dense_strides(sizes, order))
        return Value(Buffer(count_of(sizes), dtype), sizes, layout, layout)

    def add(self, operation: Elementwise | KernelCall, is_early: bool = False) -> Value:
        buffer = operation.result.buffer
        buffer.writer, buffer.is_early = operation, is_early
        (self.early if is_early else self.operations).append(operation)
        return operation.result

    def apply(
        self,
        operation: Operation | None,
        *sources: Any,
        dtype: torch.dtype = torch.float32,
        constants: tuple[float, float] = (0, 0),
        early: bool = False,
    ) -> Value:
        """Record an elementwise operation on values and numbers, and return its result.

        With ``early``, the operation runs before the stretch's first kernel, provided that every
        source is ready by then.
        """
        values = [each for each in sources if isinstance(each, Value)]
        require(all(type(x) in (int, float, Symbol) or isinstance(x, Value) for x in sources))
        sizes = broadcast(*(each.sizes for each in values))
        given = [spread(x, sizes) if isinstance(x, Value) else float(x) for x in sources]
        order = _leading_order(given, sizes)
        result = self.new(sizes, dtype, order)
        is_early = early and all(each.buffer.is_early for each in values)
        return self.add(Elementwise(operation, given, result, sizes, order, constants), is_early)

    def along(
        self,
        operation: Operation,
        x: Value,
        axes: Sequence[int],
        dtype: torch.dtype,
        eps: float = 0,
    ) -> Value:
        """Record a sum, mean, normalisation or softmax along ``axes``, and return its result.

        A sum or a mean keeps those axes, with size 1.
        """
        own = order_of(x.sizes, x.strides)
        order = [*(a for a in own if a not in axes), *(a for a in own if a in axes)]
        if not is_one_axis(x, order[-len(axes) :]):
            x = self.in_order(x, order)
        is_sum = operation in (Operation.SUM, Operation.MEAN)
        sizes = tuple(1 if is_sum and a in axes else size for a, size in enumerate(x.sizes))
        result = self.new(sizes, dtype, order)
        span = count_of(x.sizes[axis] for axis in axes)
        target = spread(result, x.sizes)
        self.add(Elementwise(operation, [x], target, x.sizes, order, (eps, 0), span))
        return result

    def cast(self, x: Value, dtype: torch.dtype, early: bool = False) -> Value:
        if x.dtype is dtype:
            return x
        return self.apply(_ROUNDING.get(dtype), x, dtype=dtype, early=early)

    def copy_into(self, target: Value, source: Value | float) -> None:
        """Record a copy of ``source`` into ``target``.

        The copy follows the source's axis order if both have the same innermost axis.
        """
        order = order_of(target.sizes, target.strides)
        if isinstance(source, Value):
            source = spread(source, target.sizes)
            own = order_of(source.sizes, source.strides)
            order = own if own[-1:] == order[-1:] else order
        self.add(Elementwise(None, [source], target, target.sizes, order))

    def in_order(self, x: Value, order: Sequence[int] | None = None) -> Value:
        """Return a value with no gaps and with its axes in ``order``, copying it if necessary."""
        if same_strides(x.sizes, x.strides, strides := dense_strides(x.sizes, order)):
            return x.laid(x.sizes, strides)
        copy = self.new(x.sizes, x.dtype, order)
        self.copy_into(copy, x)
        return copy


def is_one_axis(x: Value, axes: Sequence[int]) -> bool:
    """Whether these axes, in this order, step through evenly spaced elements."""
    return len(merged((x.sizes[axis], x.strides[axis]) for axis in axes)) <= 1
