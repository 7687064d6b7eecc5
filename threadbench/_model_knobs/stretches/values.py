"""The tensors of a stretch that is being lowered, and the operations that will compute them."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ...kernels._native.jobs import Operation
from .sizes import Size
from .strides import Layout, Sizes


class CannotLower(Exception):
    """The kernels cannot compute a node exactly as torch would, so torch has to."""


def require(condition: object) -> None:
    if not condition:
        raise CannotLower


@dataclass(eq=False)
class Buffer:
    """The memory of a tensor in a stretch, which is written only once.

    It belongs to an input or an output, or else lies in the arena of intermediate results.
    """

    count: Size  # of elements
    dtype: torch.dtype
    tensor: str | None = None  # the input or output that it belongs to, as the source names it
    input: int | None = None
    is_early: bool = False  # it holds its values before the first kernel runs
    writer: Elementwise | KernelCall | None = None


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a stretch, with its real ``layout`` and the layout that ``stock`` would give it.

    The kernels use the first. The second decides what is a view, and what the user's program sees.
    """

    buffer: Buffer
    sizes: Sizes
    layout: Layout
    stock: Layout
    base: Value | None = None  # the tensor that it is a view of in stock
    unpadded: tuple[Value, Sizes] | None = None  # if zero-padded: the images, and the padding

    @property
    def dtype(self) -> torch.dtype:
        return self.buffer.dtype

    @property
    def strides(self) -> Sizes:
        return self.layout.strides

    @property
    def root(self) -> Value:
        return self.base or self

    @property
    def is_input(self) -> bool:
        """Whether this value is one of the stretch's input tensors, and not a view or a copy."""
        return isinstance(self, Input)

    def laid(self, sizes: Sizes, strides: Sizes, offset: Size = 0) -> Value:
        """Return a view of the same buffer with other sizes and strides, for a kernel's own use."""
        layout = Layout(strides, self.layout.offset + offset)
        return Value(self.buffer, sizes, layout, layout)

    def as_new(self, stock_strides: Sizes) -> Value:
        """Return this value as a tensor that stock would have newly allocated with these strides.

        No copy is made until one is needed.
        """
        return Value(self.buffer, self.sizes, self.layout, Layout(stock_strides))


class Input(Value):
    """One of the tensors that a stretch was given."""


class Address(NamedTuple):
    """A pointer in a job, given as a buffer and an offset until the memory is planned."""

    buffer: Buffer
    offset: Size  # in elements


def address_of(value: Value) -> Address:
    return Address(value.buffer, value.layout.offset)


@dataclass(eq=False)
class Elementwise:
    """A recorded elementwise operation or reduction, or a copy if ``operation`` is None.

    Its sources have been broadcast to ``sizes``. Sums and the like run along the innermost ``span``
    elements of ``order``.
    """

    operation: Operation | None
    sources: Sequence[Value | float]
    result: Value
    sizes: Sizes
    order: Sequence[int]
    constants: tuple[float, float] = (0, 0)
    span: Size | None = None

    @property
    def reads(self) -> list[Value]:
        return [each for each in self.sources if isinstance(each, Value)]


@dataclass(eq=False)
class KernelCall:
    """A recorded call of a C kernel, before fusion gives it an output address and an epilogue.

    Its result is rows of ``columns`` elements.
    """

    job: type[ctypes.Structure]
    fields: dict[str, Any]
    reads: list[Value]
    result: Value
    columns: Size
    work: Size  # in multiply-adds
    # What fusion and lowering may want to know beyond the fields, by name.
    facts: dict[str, Any] = field(default_factory=dict)
