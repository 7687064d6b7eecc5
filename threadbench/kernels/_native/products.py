"""Batched matrix products in float32, for NumPy arrays."""

from __future__ import annotations

from ..._errors import InputError
from .._arrays import Array
from . import formulas, jobs, team
from .gemm import WORK_FOR_A_WEIGHT

_FLOAT_BYTES = 4


def serves(a: Array, b: Array, out: Array) -> bool:
    """One batch axis at most, which an operand may lack, and a contiguous output."""
    if not (out.size and out.flags.c_contiguous and out.flags.writeable and 2 <= out.ndim <= 3):
        return False
    *batch, rows, columns = out.shape
    depth = a.shape[-1]
    leads = ((), (1,), tuple(batch))
    return (
        all(each.dtype == "float32" and each.flags.aligned for each in (a, b, out))
        and a.shape[:-2] in leads
        and b.shape[:-2] in leads
        and a.shape[-2:] == (rows, depth)
        and b.shape[-2:] == (depth, columns)
        and depth > 0
    )


def address(array: Array) -> int:
    return int(array.ctypes.data)


def _matrices(array: Array) -> jobs.Matrices:
    steps = [step // _FLOAT_BYTES for step in array.strides]
    matrix_step = steps[0] if array.ndim == 3 and len(array) > 1 else 0
    return jobs.Matrices(address(array), 0, 0, matrix_step, *steps[-2:])


def multiply(a: Array, b: Array, out: Array, alpha: float, beta: float) -> None:
    if not serves(a, b, out):
        raise InputError(f"the compiled product cannot run {a.shape} @ {b.shape} in {out.dtype}")
    rows, columns = out.shape[-2:]
    count = out.size // (rows * columns)
    depth = a.shape[-1]
    sizes = (1, count, rows, columns, depth)
    job = jobs.Gemm(_matrices(a), _matrices(b), address(out), *sizes, formulas.NO_FINISH)
    if alpha != 1 or beta:
        output = formulas.rows_of(job.output, 0, columns)
        job.formula = formulas.storing(output, output if beta else None, alpha, beta)
    team.run(
        team.KernelTask(job, team.threads_for(count * (rows + WORK_FOR_A_WEIGHT) * columns * depth))
    )
