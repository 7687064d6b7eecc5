"""The public convolution functions: checking arguments, and picking who does the work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .._errors import InputError, unknown
from . import _algorithms, _choice, _shape, _tiled
from ._algorithms import Algorithm
from ._arrays import Array, arrays, like
from ._shape import Shape
from ._threads import ThreadSplit, last_run

A = TypeVar("A")
PerAxis = int | Sequence[int]
ALGORITHMS = ("auto", "im2col", "direct", "winograd")


def _call(
    algorithm: Algorithm,
    step: str,
    shape: Shape,
    operands: tuple[Any, ...],
    spread: Callable[[], ThreadSplit],
) -> Any:
    if algorithm.engine == "NumPy":
        return getattr(_tiled, step)(algorithm.passes, shape, *operands, spread())
    return getattr(algorithm.passes, step)(shape, *operands)


def _run(
    step: str,
    shape: Shape,
    operands: tuple[Any, ...],
    algorithm: str,
    workers: int | None,
    blas: int | None,
) -> Any:
    if algorithm not in ALGORITHMS:
        raise unknown("algorithm", algorithm, ALGORITHMS)
    spread = partial(ThreadSplit.of, workers, blas, shape.multiply_adds)
    if (workers, blas) != (None, None):
        spread()  # checks them
        if algorithm not in ("auto", "im2col"):
            raise InputError(f"workers and blas are for im2col: limit {algorithm} with tb.limit")
        algorithm = "im2col"
    if not (shape.multiply_adds and all(shape.input)):
        sizes = {"forward": shape.output, "backward_data": shape.input}.get(step, shape.weight)
        result = np.zeros(sizes, operands[0].dtype)
        bias = operands[2:] and operands[2]
        return (
            result + bias.reshape(-1, *[1] * len(shape.kernel))
            if isinstance(bias, np.ndarray)
            else result
        )
    dtype = "float32" if operands[0].itemsize == 4 else "float64"
    if algorithm == "auto":
        problem = step, shape, dtype, operands[0].strides, operands[1].strides
        chosen = _choice.fastest(
            problem,
            lambda: {
                each: partial(_call, each, step, shape, operands, spread)
                for each in _algorithms.worth_timing(shape, dtype)
            },
        )
    elif named := _algorithms.for_arrays(algorithm, shape, dtype):
        chosen = named
    else:
        raise InputError(
            f"winograd needs {_algorithms.WINOGRAD_NEEDS}:"
            f" this is {dtype} with weight {shape.weight} and {shape.geometry}"
        )
    last_run.algorithm = chosen.name
    last_run.engine = chosen.engine
    return _call(chosen, step, shape, operands, spread)


def conv(
    input: A,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    algorithm: str = "auto",
    workers: int | None = None,
    blas: int | None = None,
) -> A:
    """``torch.nn.functional.conv1d``, ``conv2d`` or ``conv3d``, without autograd.

    ``algorithm`` is ``"im2col"``, ``"direct"``, ``"winograd"``, or ``"auto"``, which times them and
    torch's own once for each shape. ``workers`` and ``blas`` set im2col's threads. The result has
    torch's shape, but except from im2col it may have channels-last strides.
    """
    x, filters, *offsets = arrays(
        input=input, weight=weight, **{} if bias is None else {"bias": bias}
    )
    if offsets and offsets[0].shape != filters.shape[:1]:
        raise InputError(
            f"bias {offsets[0].shape} needs one value for each filter of weight {filters.shape}"
        )
    unbatched = x.ndim == filters.ndim - 1
    x = x[None] if unbatched else x
    if isinstance(padding, str) and padding == "same" and x.ndim == filters.ndim > 2:
        total = _shape.same_padding(filters.shape, dilation)
        if any(each % 2 for each in total) and np.max(stride) == 1:  # torch puts the odd one last
            x = np.pad(x, [(0, 0), (0, 0), *((0, each % 2) for each in total)])
            padding = [each // 2 for each in total]
    shape = _shape.checked(x.shape, filters.shape, stride, padding, dilation, groups)
    result = _run(
        "forward", shape, (x, filters, offsets[0] if offsets else None), algorithm, workers, blas
    )
    return like(input, result[0] if unbatched else result)  # type: ignore[no-any-return]


def _check_gradient(gradient: Array, shape: Shape) -> None:
    if gradient.shape != shape.output:
        raise InputError(
            f"grad_output {gradient.shape} does not fit:"
            f" input {shape.input} and weight {shape.weight}"
            f" give an output of {shape.output}"
        )


def conv_backward_data(
    input_size: Sequence[int],
    weight: Any,
    grad_output: A,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    algorithm: str = "auto",
    workers: int | None = None,
    blas: int | None = None,
) -> A:
    """The input's gradient, with the arguments of ``torch.nn.grad.conv2d_input``."""
    gradient, filters = arrays(grad_output=grad_output, weight=weight)
    shape = _shape.checked(
        _shape.sizes("input_size", input_size), filters.shape, stride, padding, dilation, groups
    )
    _check_gradient(gradient, shape)
    result = _run("backward_data", shape, (gradient, filters), algorithm, workers, blas)
    return like(grad_output, result)  # type: ignore[no-any-return]


def conv_backward_filter(
    input: Any,
    weight_size: Sequence[int],
    grad_output: A,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    algorithm: str = "auto",
    workers: int | None = None,
    blas: int | None = None,
) -> A:
    """The weight's gradient, with the arguments of ``torch.nn.grad.conv2d_weight``."""
    gradient, x = arrays(grad_output=grad_output, input=input)
    shape = _shape.checked(
        x.shape, _shape.sizes("weight_size", weight_size), stride, padding, dilation, groups
    )
    _check_gradient(gradient, shape)
    result = _run("backward_filter", shape, (gradient, x), algorithm, workers, blas)
    return like(grad_output, result)  # type: ignore[no-any-return]
