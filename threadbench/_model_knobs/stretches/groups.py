"""Finding the operations that can share one pass over memory.

A group is a kernel or an elementwise operation, and the elementwise operations that directly follow
it and use its results. All of them are seen as the same rows and columns.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...kernels._native import jobs
from ...kernels._native.jobs import Operation
from .sizes import Size
from .strides import count_of, merged
from .values import Buffer, CannotLower, Elementwise, KernelCall, Value

_SHORT_ROW = 16  # elements. Such rows are made longer where the operands allow it
WITH_A_FORMULA = (jobs.Gemm, jobs.Im2col)
WITH_A_FINISH = (*WITH_A_FORMULA, jobs.Winograd, jobs.Grouped)


class Rows(NamedTuple):
    """A tensor seen as a matrix of rows and columns.

    ``axes`` are the sizes and strides of the axes that index the rows, outermost first.
    """

    value: Value
    axes: list[tuple[Size, Size]]
    column_stride: Size

    def is_all_of_its_buffer(self, rows: Size, columns: Size) -> bool:
        """Return whether these rows cover their whole buffer, in order.

        With a ``column_stride`` of 0, each row has one element.
        """
        width = 1 if self.column_stride == 0 else columns
        return bool(
            self.value.layout.offset == 0
            and self.value.buffer.count == rows * width
            and (width == 1 or self.column_stride == 1)
            and (not self.axes or (len(self.axes) == 1 and self.axes[0][1] == width))
        )

    @property
    def is_one_row(self) -> bool:
        """Whether every row is the same contiguous vector."""
        return all(step == 0 for _, step in self.axes) and bool(self.column_stride == 1)


class Member(NamedTuple):
    """An elementwise operation in a fusion group, with its operands seen as rows and columns.

    A source that is a ``Buffer`` is computed within the group, and not loaded from memory.
    """

    operation: Elementwise
    sources: list[Rows | Buffer | float]
    result: Rows


def _as_rows(value: Value, order: Sequence[int], columns: Size) -> Rows | None:
    axes = [(value.sizes[axis], value.strides[axis]) for axis in order]
    inner: list[tuple[Size, Size]] = []
    while axes and count_of(size for size, _ in inner) != columns:
        inner.insert(0, axes.pop())
    inner, outer = merged(inner), merged(axes)
    if (
        len(inner) > 1
        or count_of(n for n, _ in inner) != columns
        or len(outer) > jobs.MOST_ROW_AXES
    ):
        return None
    return Rows(value, outer, inner[0][1] if inner else 0)


@dataclass
class FusionGroup:
    """An optional kernel, and the elementwise operations that share its pass over memory.

    ``computed`` holds the buffers whose every element is in a register at some point.
    """

    head: KernelCall | None
    rows: Size
    columns: Size
    members: list[Member] = field(default_factory=list)
    computed: set[Buffer] = field(default_factory=set)
    written: set[Buffer] = field(default_factory=set)

    def member_for(self, operation: Elementwise) -> Member | None:
        """Return an operation as a ``Member`` of this group, or None if it cannot join the group.

        Its operands and its result must fit the group's rows and columns.
        """
        count = count_of(operation.sizes)
        columns = self.columns if count == self.rows * self.columns else 1
        if count != self.rows * columns or operation.result.buffer in self.written:
            return None
        if operation.span is not None and (
            self.head or operation.span != columns or columns != self.columns
        ):
            return None
        sources: list[Rows | Buffer | float] = []
        for source in operation.sources:
            seen = (
                _as_rows(source, operation.order, columns) if isinstance(source, Value) else source
            )
            if isinstance(seen, Rows) and (buffer := seen.value.buffer) in self.written:
                is_at_hand = buffer in self.computed and seen.is_all_of_its_buffer(
                    self.rows, columns
                )
                seen = buffer if is_at_hand else None  # type: ignore[assignment]
            if seen is None:
                return None
            sources.append(seen)
        result = _as_rows(operation.result, operation.order, columns)
        if result is None or (self.head and columns != self.columns):
            return None
        return Member(operation, sources, result)

    def add(self, member: Member) -> None:
        self.members.append(member)
        buffer = member.result.value.buffer
        self.written.add(buffer)
        if member.result.is_all_of_its_buffer(self.rows, self.columns):
            self.computed.add(buffer)


def _begun_by(operation: Elementwise | KernelCall) -> FusionGroup:
    if isinstance(operation, KernelCall):
        buffer = operation.result.buffer
        rows = buffer.count // operation.columns
        return FusionGroup(operation, rows, operation.columns, [], {buffer}, {buffer})
    sizes = [operation.sizes[axis] for axis in operation.order if operation.sizes[axis] != 1]
    widths = [count_of(sizes[-axes:]) for axes in range(1, len(sizes) + 1)] or [1]
    if operation.span is not None:
        widths = [operation.span]
    elif widths[0] < _SHORT_ROW:
        widths.reverse()
    for columns in widths:
        group = FusionGroup(None, count_of(sizes) // columns, columns)
        if member := group.member_for(operation):
            group.add(member)
            return group
    raise CannotLower  # its operands have too many axes


def next_group(
    operations: Sequence[Elementwise | KernelCall], start: int, most: int
) -> FusionGroup:
    """Return the longest run of operations from ``start`` that can share one pass over memory.

    The group has no more than ``most`` elementwise operations.
    """
    group = _begun_by(operations[start])
    if group.head and group.head.job not in WITH_A_FINISH:
        return group
    for at in range(start + 1, len(operations)):
        operation = operations[at]
        if isinstance(operation, KernelCall) or len(group.members) >= most:
            break
        is_fed = any(each.buffer in group.written for each in operation.reads)
        member = group.member_for(operation) if is_fed else None
        if member is None or (group.head and _feeds_a_sum(operations, at)):
            break
        group.add(member)
    return group


def _feeds_a_sum(operations: Sequence[Elementwise | KernelCall], at: int) -> bool:
    """Return whether the operation at ``at`` widens or squares a value for a norm.

    Such an operation is better done in the norm's own pass.
    """
    for operation in operations[at : at + 3]:
        if not isinstance(operation, Elementwise) or len({x.buffer for x in operation.reads}) != 1:
            return False
        if operation.span is not None:
            return True
        if operation.operation not in (None, Operation.MULTIPLY) or len(operation.reads) < len(
            operation.sources
        ):
            return False
    return False


Readers = dict[Buffer, set[Elementwise | KernelCall | None]]  # None stands for the stretch's caller


def needed(
    operations: Sequence[Elementwise | KernelCall], readers: Readers
) -> list[Elementwise | KernelCall]:
    """Return the operations whose results are used, and add them to ``readers``."""
    kept = []
    for operation in reversed(operations):
        if readers[operation.result.buffer]:
            kept.append(operation)
            for value in operation.reads:
                readers[value.buffer].add(operation)
    return kept[::-1]


def readers_of_outputs(outputs: Iterable[Buffer]) -> Readers:
    return defaultdict(set, {buffer: {None} for buffer in outputs})
