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
    """Convolve in one, two or three dimensions, as ``torch.nn.functional.conv2d`` does in two.

    The operands are NumPy arrays or CPU tensors, all float32 or all float64. Autograd does not
    record the call.

    Args:
        input: The input, shaped (batch, channels, *size). The batch axis may be left out.
        weight: The filters, shaped (filters, channels / groups, *kernel).
        bias: One value to add for each filter, or None.
        stride: The step between windows: one number, or one for each spatial axis.
        padding: The zeros added on each side: one number, one for each spatial axis, ``"valid"``
            for none, or ``"same"`` to keep the size, which needs a stride of 1.
        dilation: The spacing of the kernel's taps: one number, or one for each spatial axis.
        groups: The number of groups into which the channels and the filters are divided.
        algorithm: ``"im2col"``, ``"direct"``, ``"winograd"``, or ``"auto"``, which times them and
            torch's own once for each shape and then uses the fastest. Winograd needs float32, a
            3x3 kernel, padding 0 or 1, and no stride, dilation or groups.
        workers: The number of threads that share im2col's tiles. By default it follows from the
            CPU budget and the amount of work.
        blas: The number of BLAS threads for each worker. Giving ``workers`` or ``blas`` selects
            im2col, and is an error with ``"direct"`` or ``"winograd"``.

    Returns:
        The output, shaped (batch, filters, *output size), without the batch axis if ``input`` has
        none. It is a tensor if ``input`` is one, and otherwise an array. Unless ``"im2col"`` was
        asked for, it may have channels-last strides.

    Example:
        >>> import numpy as np
        >>> from threadbench.kernels import conv
        >>> x = np.array([[[1.0, 2.0, 3.0, 4.0]]])
        >>> weight = np.array([[[1.0, 10.0]]])
        >>> conv(x, weight, algorithm="im2col").tolist()
        [[[21.0, 32.0, 43.0]]]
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
    """Return the gradient of a convolution with respect to its input.

    The leading arguments are those of ``torch.nn.grad.conv2d_input``, for one, two or three
    dimensions. The operands are NumPy arrays or CPU tensors, both float32 or both float64.

    Args:
        input_size: The shape of the convolution's input: (batch, channels, *size).
        weight: The filters, shaped (filters, channels / groups, *kernel).
        grad_output: The gradient of the output, shaped (batch, filters, *output size).
        stride: The step between windows: one number, or one for each spatial axis.
        padding: The zeros added on each side: one number, one for each spatial axis, ``"valid"``
            for none, or ``"same"`` to keep the size, which needs a stride of 1 and an odd kernel.
        dilation: The spacing of the kernel's taps: one number, or one for each spatial axis.
        groups: The number of groups into which the channels and the filters are divided.
        algorithm: ``"im2col"``, ``"direct"``, ``"winograd"``, or ``"auto"``, which times them and
            torch's own once for each shape and then uses the fastest. Winograd needs float32, a
            3x3 kernel, padding 0 or 1, and no stride, dilation or groups.
        workers: The number of threads that share im2col's tiles. By default it follows from the
            CPU budget and the amount of work.
        blas: The number of BLAS threads for each worker. Giving ``workers`` or ``blas`` selects
            im2col, and is an error with ``"direct"`` or ``"winograd"``.

    Returns:
        The gradient, shaped ``input_size``. It is a tensor if ``grad_output`` is one, and
        otherwise an array. It may have channels-last strides.

    Example:
        >>> import numpy as np
        >>> from threadbench.kernels import conv_backward_data
        >>> weight = np.array([[[1.0, 10.0]]])
        >>> grad_output = np.ones((1, 1, 3))
        >>> conv_backward_data((1, 1, 4), weight, grad_output, algorithm="im2col").tolist()
        [[[1.0, 11.0, 11.0, 10.0]]]
    """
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
    """Return the gradient of a convolution with respect to its weight.

    The leading arguments are those of ``torch.nn.grad.conv2d_weight``, for one, two or three
    dimensions. The operands are NumPy arrays or CPU tensors, both float32 or both float64.

    Args:
        input: The convolution's input, shaped (batch, channels, *size).
        weight_size: The shape of the weight: (filters, channels / groups, *kernel).
        grad_output: The gradient of the output, shaped (batch, filters, *output size).
        stride: The step between windows: one number, or one for each spatial axis.
        padding: The zeros added on each side: one number, one for each spatial axis, ``"valid"``
            for none, or ``"same"`` to keep the size, which needs a stride of 1 and an odd kernel.
        dilation: The spacing of the kernel's taps: one number, or one for each spatial axis.
        groups: The number of groups into which the channels and the filters are divided.
        algorithm: ``"im2col"``, ``"direct"``, ``"winograd"``, or ``"auto"``, which times them and
            torch's own once for each shape and then uses the fastest. Winograd needs float32, a
            3x3 kernel, padding 0 or 1, and no stride, dilation or groups.
        workers: The number of threads that share im2col's tiles. By default it follows from the
            CPU budget and the amount of work.
        blas: The number of BLAS threads for each worker. Giving ``workers`` or ``blas`` selects
            im2col, and is an error with ``"direct"`` or ``"winograd"``.

    Returns:
        The gradient, shaped ``weight_size``. It is a tensor if ``grad_output`` is one, and
        otherwise an array. It may have channels-last strides.

    Example:
        >>> import numpy as np
        >>> from threadbench.kernels import conv_backward_filter
        >>> x = np.array([[[1.0, 2.0, 3.0, 4.0]]])
        >>> grad_output = np.ones((1, 1, 3))
        >>> conv_backward_filter(x, (1, 1, 2), grad_output, algorithm="im2col").tolist()
        [[[6.0, 9.0]]]
    """
    gradient, x = arrays(grad_output=grad_output, input=input)
    shape = _shape.checked(
        x.shape, _shape.sizes("weight_size", weight_size), stride, padding, dilation, groups
    )
    _check_gradient(gradient, shape)
    result = _run("backward_filter", shape, (gradient, x), algorithm, workers, blas)
    return like(grad_output, result)  # type: ignore[no-any-return]
