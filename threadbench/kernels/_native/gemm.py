"""The matrix product of two tensors, with a bias. It keeps no packed copy of either."""

from __future__ import annotations

import ctypes
from functools import lru_cache

import torch
from torch import Tensor

from .._shape import Sizes
from . import formulas, jobs, library, operands, team
from .operands import IN_ORDER

WORK_FOR_A_WEIGHT = 8  # reading one from memory takes as long as this many multiply-adds
_FEW_ROWS = 3  # up to this many rows, a product is memory-bound on any CPU
_OUTPUTS_FOR_A_THREAD = 1 << 15  # with fewer, a deep product is also divided along its depth
_LEAST_DEPTH = 1024  # the least depth of each part of a divided product


def is_quicker_in_torch(dtype: torch.dtype, rows: int) -> bool:
    """Return whether torch's product is faster than ours for this type and number of rows.

    It is faster for many rows of a 16-bit type that the CPU multiplies itself, as with AMX.
    """
    return jobs.TYPES[dtype] in library.loaded().multiplied_types and rows > _FEW_ROWS


def _parts_of_the_depth(outputs: int, depth: int, threads: int) -> int:
    most = min(depth // _LEAST_DEPTH, 4 * threads * _OUTPUTS_FOR_A_THREAD // outputs)
    is_needed = threads > 1 and outputs < threads * _OUTPUTS_FOR_A_THREAD
    return next((n for n in range(most, 1, -1) if depth % n == 0), 1) if is_needed else 1


class Product:
    """A prepared ``left @ right + bias`` for operands of fixed sizes, strides and type.

    A model makes the same products again and again, and a small one takes microseconds. So all
    that does not depend on the addresses is done once.
    """

    def __init__(self, sizes: Sizes, steps: Sizes, dtype: torch.dtype, has_bias: bool) -> None:
        kind, (rows, columns, depth) = jobs.TYPES[dtype], sizes
        self.is_quicker_in_torch = is_quicker_in_torch(dtype, rows)
        self._sizes, self._dtype = (rows, columns), dtype
        self._threads = team.threads_for((rows + WORK_FOR_A_WEIGHT) * columns * depth)
        # Each part of a deep product is one matrix of a batch, and their results are then added.
        may_divide = dtype is torch.float32 and not has_bias and rows > _FEW_ROWS
        self._parts = _parts_of_the_depth(rows * columns, depth, self._threads) if may_divide else 1
        depth //= self._parts
        left = jobs.Matrices(None, kind, 0, depth * steps[1], *steps[:2])
        right = jobs.Matrices(None, kind, 0, depth * steps[2], *steps[2:])
        job = jobs.Gemm(left, right, None, 1, self._parts, rows, columns, depth, formulas.NO_FINISH)
        to, shift = jobs.Gemm.output.offset, jobs.Gemm.finish.offset + jobs.Finish.shift.offset
        if dtype is not torch.float32:
            bias = formulas.rows_of(None, kind, 0) if has_bias else None
            job.formula = formulas.storing(formulas.rows_of(None, kind, columns), bias)
            to = jobs.Gemm.formula.offset + jobs.Formula.operands.offset
            shift = to + ctypes.sizeof(jobs.Operand)
        self._job = team.Template(job, (jobs.Gemm.left.offset, jobs.Gemm.right.offset, to, shift))

    def __call__(self, left: int, right: int, bias: int, output: Tensor | None = None) -> Tensor:
        """Run the product on the addresses of checked operands. A ``bias`` of 0 means no bias."""
        if output is None:
            output = torch.empty(self._sizes, dtype=self._dtype, device="cpu")
        sums = output if self._parts == 1 else output.new_empty((self._parts, *self._sizes))
        self._job.run((left, right, operands.of_new(sums), bias), self._threads)
        return output if sums is output else torch.sum(sums, 0, out=output)


@lru_cache(maxsize=4096)
def product_for(sizes: Sizes, steps: Sizes, dtype: torch.dtype, has_bias: bool, _: int) -> Product:
    """Return the cached ``Product`` for these operands.

    The last argument is torch's thread count, which is part of the cache key because the product
    depends on it.
    """
    return Product(sizes, steps, dtype, has_bias)


def multiply(
    left: Tensor, right: Tensor, bias: Tensor | None = None, output: Tensor | None = None
) -> Tensor:
    """Return ``left @ right + bias`` for float32, bfloat16 or float16 matrices with any strides."""
    (rows, depth), columns, dtype = left.shape, right.shape[1], left.dtype
    steps, threads = left.stride() + right.stride(), torch.get_num_threads()
    operands.dense(output, (rows, columns), IN_ORDER, dtype)
    return product_for((rows, columns, depth), steps, dtype, bias is not None, threads)(
        operands.strided(left, (rows, depth), dtype),
        operands.strided(right, (depth, columns), dtype),
        operands.dense(bias, (columns,), IN_ORDER, dtype) or 0,
        output,
    )
