"""Compiling fused elementwise operations to a formula: a short register program that C runs.

c/kernels.h defines a formula's format.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from ...kernels._native import jobs
from ...kernels._native.jobs import Operation
from .groups import Member, Rows
from .values import Buffer, address_of


class TooLong(Exception):
    """A formula needs more instructions, operands or registers than a job has room for."""


def _operand(rows: Rows) -> dict[str, Any]:
    inner_first = rows.axes[::-1]
    return {
        "data": address_of(rows.value),
        "type": jobs.TYPES[rows.value.dtype],
        "column_stride": rows.column_stride,
        "sizes": [size for size, _ in inner_first[:-1]],
        "steps": [step for _, step in inner_first],
    }


class _FormulaWriter:
    """Collects one formula's instructions and operands, and gives each result a register."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.instructions: list[dict[str, Any]] = []
        self.operands: list[dict[str, Any]] = []
        self.held: dict[Buffer, int] = {}
        self._busy: set[int] = set()  # registers used by the member that is being written
        self._last_use = {
            source: number
            for number, member in enumerate(members)
            for source in member.sources
            if isinstance(source, Buffer)
        }

    def emit(self, operation: Operation, **fields: Any) -> int:
        """Append an instruction whose result goes to a free register, and return that register."""
        free = set(range(jobs.REGISTERS)) - self._busy - set(self.held.values())
        if not free:
            raise TooLong
        self.instructions.append({"operation": operation, "to": min(free), **fields})
        self._busy.add(min(free))
        return min(free)

    def number_of(self, rows: Rows) -> int:
        self.operands.append(_operand(rows))
        return len(self.operands) - 1

    def store(self, register: int, operand: int) -> None:
        self.instructions.append(
            {"operation": Operation.STORE, "first": register, "second": operand}
        )

    def _register_of(self, source: Rows | Buffer | float) -> int:
        if isinstance(source, Buffer):
            return self.held[source]
        if isinstance(source, Rows):
            return self.emit(Operation.LOAD, second=self.number_of(source))
        return self.emit(Operation.CONSTANT, x=source)

    def write(self, number: int, member: Member) -> int:
        """Append one elementwise operation's instructions, and return its result's register."""
        self.held = {k: v for k, v in self.held.items() if self._last_use.get(k, -1) >= number}
        self._busy = set()
        registers = [self._register_of(source) for source in member.sources]
        own = member.operation
        if own.operation is not None:
            fields = dict(zip(("first", "second", "third"), registers, strict=False))
            registers = [self.emit(own.operation, **fields, x=own.constants[0], y=own.constants[1])]
        self.held[member.result.value.buffer] = registers[0]
        return registers[0]


def formula_of(
    members: Sequence[Member], stored: Collection[Buffer], sums: Rows | None = None
) -> dict[str, Any]:
    """Return the fields of a ``jobs.Formula`` that runs the elementwise operations ``members``.

    The formula stores the results that are in ``stored``. ``sums`` is the result of the kernel that
    the formula follows. With nothing to store, the last result overwrites those sums.
    """
    writer = _FormulaWriter(members)
    if sums:
        register = writer.held[sums.value.buffer] = writer.emit(Operation.SUMS)
        if sums.value.buffer in stored:
            writer.store(register, writer.number_of(sums))
    for number, member in enumerate(members):
        register = writer.write(number, member)
        if member.result.value.buffer in stored:
            writer.store(register, writer.number_of(member.result))
    if not stored:
        writer.store(register, jobs.OWN_SUMS)
    if (
        len(writer.instructions) > jobs.MOST_INSTRUCTIONS
        or len(writer.operands) > jobs.MOST_OPERANDS
    ):
        raise TooLong
    length = len(writer.instructions)
    return {"length": length, "instructions": writer.instructions, "operands": writer.operands}
