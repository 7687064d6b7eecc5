"""Hand-written formulas: the short elementwise programs that a kernel runs on its result.

A captured graph builds its own formulas from its operators.
"""

from __future__ import annotations

import math

from . import jobs
from .jobs import Instruction, Operation

NO_FINISH = jobs.Finish(low=-math.inf, high=math.inf)


def rows_of(address: int | None, kind: int, step: int, column_stride: int = 1) -> jobs.Operand:
    """Return a formula's operand for a matrix whose rows are all ``step`` elements apart."""
    return jobs.Operand(address, kind, column_stride, steps=(step,))


def storing(
    output: jobs.Operand, addend: jobs.Operand | None = None, alpha: float = 1, beta: float = 1
) -> jobs.Formula:
    """Return the formula ``output = alpha * sums + beta * addend``.

    The output is operand 0, and the addend is operand 1.
    """

    def scaling(register: int, factor: float) -> list[Instruction]:
        constant = Instruction(Operation.CONSTANT, 2, x=factor)
        product = Instruction(Operation.MULTIPLY, register, register, 2)
        return [] if factor == 1 else [constant, product]

    steps = [Instruction(Operation.SUMS, 0), *scaling(0, alpha)]
    if addend is not None:
        steps += [Instruction(Operation.LOAD, 1, second=1), *scaling(1, beta)]
        steps.append(Instruction(Operation.ADD, 0, 0, 1))
    steps.append(Instruction(Operation.STORE, first=0, second=0))
    return jobs.Formula(len(steps), tuple(steps), (output, addend or jobs.Operand()))
