"""The matrix product of two tensors, with a bias. It keeps no packed copy of either."""

from __future__ import annotations

from functools import lru_cache

import torch
from torch import Tensor

from .._shape import Sizes
from . import formulas, jobs, library, operands, team
from .operands import IN_ORDER

WORK_FOR_A_WEIGHT = 8  # reading one from memory takes as long as this many multiply-adds
_FEW_ROWS = 3  # up to which memory sets the pace, whatever instructions the CPU has
_OUTPUTS_FOR_A_THREAD = 1 << 15  # with fewer, a deep product is also divided along its depth
_LEAST_DEPTH = 1024  # of one such part


def is_quicker_in_torch(dtype: torch.dtype, rows: int) -> bool:
    """Whether the CPU multiplies this 16-bit type itself, as with AMX, and the rows are many."""
    return jobs.TYPES[dtype] in library.loaded().multiplied_types and rows > _FEW_ROWS


@lru_cache(maxsize=4096)
def _template(sizes: Sizes, steps: Sizes, dtype: torch.dtype, has_bias: bool) -> bytes:
    """A job without its pointers."""
    kind, (rows, columns, depth) = jobs.TYPES[dtype], sizes
    left, right = (jobs.Matrices(None, kind, 0, 0, *each) for each in (steps[:2], steps[2:]))
    job = jobs.Gemm(left, right, None, 1, 1, rows, columns, depth, formulas.NO_FINISH)
    if dtype is not torch.float32:
        bias = formulas.rows_of(None, kind, 0) if has_bias else None
        job.formula = formulas.storing(formulas.rows_of(None, kind, columns), bias)
    return bytes(job)


def _in_parts(job: jobs.Gemm, parts: int, threads: int, output: Tensor) -> None:
    """Each part of the depth is a matrix of a batch, and the parts' results are then added."""
    sums = output.new_empty((parts, *output.shape))
    job.output = operands.dense(sums, sums.shape, IN_ORDER)
    job.inner, job.depth = parts, job.depth // parts
    job.left.inner_step = job.depth * job.left.column_step
    job.right.inner_step = job.depth * job.right.row_step
    team.run(team.KernelTask(job, threads))
    torch.sum(sums, 0, out=output)


def _parts_of_the_depth(outputs: int, depth: int, threads: int) -> int:
    most = min(depth // _LEAST_DEPTH, 4 * threads * _OUTPUTS_FOR_A_THREAD // outputs)
    is_needed = threads > 1 and outputs < threads * _OUTPUTS_FOR_A_THREAD
    return next((n for n in range(most, 1, -1) if depth % n == 0), 1) if is_needed else 1


def multiply(
    left: Tensor, right: Tensor, bias: Tensor | None = None, output: Tensor | None = None
) -> Tensor:
    """``left @ right + bias`` for two matrices with any strides, in one of the types of floats."""
    (rows, depth), columns, dtype = left.shape, right.shape[1], left.dtype
    if output is None:
        output = torch.empty((rows, columns), dtype=dtype, device="cpu")
    steps = left.stride() + right.stride()
    job = jobs.Gemm.from_buffer_copy(
        _template((rows, columns, depth), steps, dtype, bias is not None)
    )
    job.left.data = operands.strided(left, (rows, depth), dtype)
    job.right.data = operands.strided(right, (depth, columns), dtype)
    to = operands.dense(output, (rows, columns), IN_ORDER, dtype)
    shift = operands.dense(bias, (columns,), IN_ORDER, dtype)
    threads = team.threads_for((rows + WORK_FOR_A_WEIGHT) * columns * depth)
    if dtype is not torch.float32:
        job.formula.operands[0].data, job.formula.operands[1].data = to, shift
    elif bias is None and rows > _FEW_ROWS:
        if (parts := _parts_of_the_depth(rows * columns, depth, threads)) > 1:
            _in_parts(job, parts, threads, output)
            return output
    job.output = to
    job.finish.shift = shift if dtype is torch.float32 else None
    team.run(team.KernelTask(job, threads))
    return output
