"""Batched matrix products in float32, for NumPy arrays."""

from __future__ import annotations

import ctypes
import math
from functools import lru_cache

import numpy as np

from ..._errors import InputError
from .._arrays import Array
from .._shape import Sizes
from . import formulas, jobs, team
from .gemm import WORK_FOR_A_WEIGHT

_FLOAT = np.dtype(np.float32)
_FLOAT_BYTES = _FLOAT.itemsize


def serves(a: Array, b: Array, out: Array) -> bool:
    """Return whether the compiled GEMM can compute ``a @ b`` into ``out``.

    It needs float32, a contiguous output, and at most one batch axis, which an operand may lack.
    """
    if not (out.size and out.flags.c_contiguous and out.flags.writeable and 2 <= out.ndim <= 3):
        return False
    *batch, rows, columns = out.shape
    depth = a.shape[-1]
    leads = ((), (1,), tuple(batch))
    return (
        a.dtype == b.dtype == out.dtype == _FLOAT
        and a.flags.aligned
        and b.flags.aligned
        and out.flags.aligned
        and a.shape[:-2] in leads
        and b.shape[:-2] in leads
        and a.shape[-2:] == (rows, depth)
        and b.shape[-2:] == (depth, columns)
        and depth > 0
    )


def address(array: Array) -> int:
    return int(array.ctypes.data)


def _matrices(sizes: Sizes, strides: Sizes) -> jobs.Matrices:
    steps = [step // _FLOAT_BYTES for step in strides]
    matrix_stride = steps[0] if len(sizes) == 3 and sizes[0] > 1 else 0
    return jobs.Matrices(None, 0, 0, matrix_stride, *steps[-2:])


@lru_cache(maxsize=1024)
def _template(
    a: tuple[Sizes, Sizes], b: tuple[Sizes, Sizes], sizes: Sizes, alpha: float, beta: float
) -> tuple[team.Template, int]:
    """The job for operands of these sizes and strides, and its multiply-adds."""
    *batch, rows, columns = sizes
    count, depth = math.prod(batch), a[0][-1]
    shape = (1, count, rows, columns, depth)
    job = jobs.Gemm(_matrices(*a), _matrices(*b), None, *shape, formulas.NO_FINISH)
    places = [jobs.Gemm.left.offset, jobs.Gemm.right.offset, jobs.Gemm.output.offset]
    if alpha != 1 or beta:
        output = formulas.rows_of(None, 0, columns)
        job.formula = formulas.storing(output, output if beta else None, alpha, beta)
        first = jobs.Gemm.formula.offset + jobs.Formula.operands.offset
        places += [first, first + ctypes.sizeof(jobs.Operand)]
    return team.Template(job, places), count * (rows + WORK_FOR_A_WEIGHT) * columns * depth


def multiply(a: Array, b: Array, out: Array, alpha: float, beta: float) -> None:
    if not serves(a, b, out):
        raise InputError(f"the compiled product cannot run {a.shape} @ {b.shape} in {out.dtype}")
    job, work = _template((a.shape, a.strides), (b.shape, b.strides), out.shape, alpha, beta)
    to = address(out)
    job.run((address(a), address(b), to, to, to), team.threads_for(work))
