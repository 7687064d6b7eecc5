"""Batched matrix products, threaded over the batch or inside BLAS, on NumPy's BLAS or torch's."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._errors import InputError, unknown
from .._scopes.scope import limit
from . import _choice, _threads
from ._arrays import Array, arrays, empty_aligned, is_tensor, like, tensor
from ._threads import ThreadSplit
from ._tiled import even_cuts

A = TypeVar("A")
ALGORITHMS = ("auto", "numpy", "torch")
_CHUNK_BYTES = 1 << 19  # bytes of results that are scaled while they are still in the cache


def _scaled_product(a: Array, b: Array, out: Array, alpha: float, beta: float) -> None:
    product = np.matmul(a, b, out=None if beta else out)
    if alpha != 1:
        product *= alpha
    if beta:
        if beta != 1:
            out *= beta
        out += product


def _on_numpy(
    a: Array, b: Array, out: Array, alpha: float, beta: float, workers: int | None, blas: int | None
) -> None:
    spread = ThreadSplit.of(workers, blas, out.size * a.shape[-1])
    # Split the longest batch axis, or the rows if that axis has fewer items than there are workers.
    axis = max(range(out.ndim - 2), key=out.shape.__getitem__, default=0)
    by_rows = out.ndim == 2 or out.shape[axis] < spread.workers
    axis = out.ndim - 2 if by_rows else axis
    parts = spread.workers
    if (alpha != 1 or beta) and not by_rows:
        parts *= max(1, out.nbytes // _CHUNK_BYTES // parts)
    a, b = (np.broadcast_to(each, out.shape[:-2] + each.shape[-2:]) for each in (a, b))

    def some(cut: slice) -> None:
        at = (*[slice(None)] * axis, cut)
        _scaled_product(a[at], b if by_rows else b[at], out[at], alpha, beta)

    spread.map(some, even_cuts(out.shape[axis], min(parts, out.shape[axis])))


def _on_torch(
    a: Array, b: Array, out: Array, alpha: float, beta: float, blas: int | None = None
) -> None:
    if blas is not None:
        with limit(intra_op=blas):
            return _on_torch(a, b, out, alpha, beta)
    target = out if out.flags.c_contiguous else np.ascontiguousarray(out)
    left = tensor(a)
    right = tensor(b)
    result = tensor(target)
    if not (out.ndim == a.ndim == b.ndim == 3 and len(a) == len(b)):
        left, right = (
            each.expand(*out.shape[:-2], -1, -1).reshape(-1, *each.shape[-2:])
            for each in (left, right)
        )
        result = result.view(-1, *out.shape[-2:])
    result.baddbmm_(left, right, beta=beta, alpha=alpha)
    if target is not out:
        out[...] = target
    return None


def _inside_blas(a: Array, b: Array, out: Array, alpha: float, beta: float) -> None:
    threads = _threads.budget()
    _on_numpy(a, b, out, alpha, beta, 1, min(threads, _threads.enclosing("blas") or threads))


def _compiled(a: Array, b: Array, out: Array, alpha: float, beta: float) -> None:
    from ._native import products

    products.multiply(a, b, out, alpha, beta)


def _ways_for(a: Array, b: Array, out: Array) -> list[str]:
    from ._native import library, products

    has_compiled = library.is_available() and products.serves(a, b, out)
    return [name for name in _WAYS if name != "compiled" or has_compiled]


# BLAS's own threads come last, since they spin on after a call.
_WAYS: dict[str, Callable[..., None]] = {
    "torch": _on_torch,
    "compiled": _compiled,
    "over the batch": partial(_on_numpy, workers=None, blas=None),
    "inside BLAS": _inside_blas,
}


def _result_shape(a: Array, b: Array) -> tuple[int, ...]:
    both = f"a {a.shape} and b {b.shape}, after any transposing,"
    if a.shape[-1] != b.shape[-2]:
        raise InputError(f"{both} do not fit: {a.shape[-1]} columns against {b.shape[-2]} rows")
    try:
        batch = (
            a.shape[:-2]
            if a.shape[:-2] == b.shape[:-2]
            else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        )
    except ValueError:
        raise InputError(f"{both} have batch axes that do not broadcast") from None
    return *batch, a.shape[-2], b.shape[-1]


def batched_gemm(
    a: A,
    b: Any,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out: A | None = None,
    algorithm: str = "auto",
    workers: int | None = None,
    blas: int | None = None,
) -> A:
    """Return ``alpha * a @ b + beta * out`` over the last two axes, with the others broadcast.

    The operands are NumPy arrays or CPU tensors, all float32 or all float64. Autograd does not
    record the call.

    Args:
        a: The left matrices, shaped (*batch, rows, depth) after any transposing.
        b: The right matrices, shaped (*batch, depth, columns) after any transposing.
        alpha: The factor on the product.
        beta: The factor on what ``out`` holds. With 0 its content is ignored, even NaN. Any other
            value needs ``out``.
        transpose_a: Whether to swap the last two axes of ``a`` first.
        transpose_b: Whether to swap the last two axes of ``b`` first.
        out: A writable array or tensor of the product's shape, which receives the result.
        algorithm: ``"numpy"``, ``"torch"``, or ``"auto"``, which times both and the compiled
            kernel once for each shape and then uses the fastest.
        workers: The number of threads that split the batch with NumPy. By default it follows from
            the CPU budget and the amount of work. It is an error with ``"torch"``.
        blas: The number of BLAS threads for each worker or, with ``"torch"``, torch's thread
            count. With ``"auto"``, giving ``workers`` or ``blas`` selects NumPy.

    Returns:
        ``out`` if it was given. Otherwise a new result shaped (*batch, rows, columns), which is a
        tensor if ``a`` is one, and an array if not.

    Example:
        >>> import numpy as np
        >>> from threadbench.kernels import batched_gemm
        >>> a = np.array([[[1.0, 2.0]], [[3.0, 4.0]]])
        >>> b = np.array([[1.0], [10.0]])
        >>> batched_gemm(a, b, alpha=2, algorithm="numpy").tolist()
        [[[42.0]], [[86.0]]]
    """
    if algorithm not in ALGORITHMS:
        raise unknown("algorithm", algorithm, ALGORITHMS)
    if algorithm == "torch" and workers is not None:
        raise InputError("workers is for algorithm='numpy': torch splits the batch by itself")
    left, right, *given = arrays(a=a, b=b, **{} if out is None else {"out": out})
    if min(left.ndim, right.ndim) < 2:
        raise InputError(f"a {left.shape} and b {right.shape} must both have at least 2 axes")
    left = left.swapaxes(-1, -2) if transpose_a else left
    right = right.swapaxes(-1, -2) if transpose_b else right
    sizes = _result_shape(left, right)
    alpha = float(alpha)
    beta = float(beta)
    if beta and not given:
        raise InputError(f"beta={beta} scales out, so out must be given")
    result = given[0] if given else empty_aligned(sizes, left.dtype)
    if given:
        _check_out(out, result, sizes)
        left, right = (
            each.copy() if np.may_share_memory(each, result) else each for each in (left, right)
        )
    if not math.prod(sizes) * left.shape[-1]:
        result[...] = beta * result if beta else 0
    elif algorithm == "torch":
        _on_torch(left, right, result, alpha, beta, blas)
    elif algorithm == "numpy" or (workers, blas) != (None, None):
        _on_numpy(left, right, result, alpha, beta, workers, blas)
    else:

        def trials() -> dict[str, Callable[[], None]]:
            scratch = np.zeros_like(result) if given else empty_aligned(sizes, result.dtype)
            return {
                name: partial(_WAYS[name], left, right, scratch, alpha, beta and 1.0)
                for name in _ways_for(left, right, result)
            }

        problem = (
            sizes,
            left.shape,
            right.shape,
            left.strides,
            right.strides,
            result.strides,
            left.dtype,
            alpha == 1,
            not beta,
        )
        name = _choice.fastest(problem, trials)
        _threads.last_run.engine = name if name in ("torch", "compiled") else "NumPy"
        _WAYS[name](left, right, result, alpha, beta)
    return like(a, result) if out is None else out


def _check_out(out: Any, view: Array, sizes: tuple[int, ...]) -> None:
    if view.shape != sizes:
        raise InputError(f"out {view.shape} must have the product's shape, {sizes}")
    repeats = any(
        size > 1 and not step for size, step in zip(view.shape, view.strides, strict=True)
    )
    is_copy = not is_tensor(out) and not np.may_share_memory(view, out)
    if view.size and (not view.flags.writeable or repeats or is_copy):
        raise InputError(
            "out must be writable, in the machine's byte order, and not a broadcast view"
        )
