"""The public convolution functions: checking arguments, and picking who does the work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from threadbench._errors import InputError, unknown
from threadbench.kernels import _choice, _shape, _tiled
from threadbench.kernels._arrays import Array, arrays, like
from threadbench.kernels._im2col import Im2col
from threadbench.kernels._shape import Shape
from threadbench.kernels._taps import Taps
from threadbench.kernels._threads import Spread, last_run

A = TypeVar("A")
PerAxis = int | Sequence[int]
ALGORITHMS = ("auto", "im2col", "direct", "winograd")
_METHODS = {"im2col": Im2col(), "direct": Taps()}
_WINOGRAD_CHANNELS = 16  # with fewer it is not even worth timing


def _call(
    name: str, step: str, shape: Shape, operands: tuple[Any, ...], spread: Callable[[], Spread]
) -> Any:
    if name != "im2col":
        from threadbench.kernels._on_torch import WAYS

        if WAYS[name].serves(shape, operands[0].dtype):
            return getattr(WAYS[name], step)(shape, *operands)
        if name == "winograd":
            raise InputError(
                "winograd needs float32, a 3x3 kernel, padding 0 or 1, and no stride,"
                " dilation or groups:"
                f" this is {operands[0].dtype} with weight {shape.weight} and {shape.geometry}"
            )
    return getattr(_tiled, step)(_METHODS[name], shape, *operands, spread())


def _candidates(shape: Shape, dtype: np.dtype[Any]) -> list[str]:
    from threadbench.kernels._on_torch import WAYS

    names = [name for name, way in WAYS.items() if way.serves(shape, dtype)]
    if "winograd" in names and min(shape.weight[:2]) < _WINOGRAD_CHANNELS:
        names.remove("winograd")
    return list(dict.fromkeys([*names, "im2col", *["direct"] * (shape.weight[1] == 1)]))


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
    spread = partial(Spread.of, workers, blas, shape.multiply_adds)
    if (workers, blas) != (None, None):
        spread()  # checks them
        if algorithm not in ("auto", "im2col"):
            raise InputError(f"workers and blas are for im2col: limit {algorithm} with tb.limit")
        algorithm = "im2col"
    if not (shape.multiply_adds and all(shape.input)):
        sizes = {"forward": shape.output, "backward_data": shape.input}.get(step, shape.weight)
        result, bias = np.zeros(sizes, operands[0].dtype), operands[2:] and operands[2]
        return (
            result + bias.reshape(-1, *[1] * len(shape.kernel))
            if isinstance(bias, np.ndarray)
            else result
        )
    if algorithm == "auto":
        problem = step, shape, operands[0].dtype, operands[0].strides, operands[1].strides
        algorithm = _choice.fastest(
            problem,
            lambda: {
                name: partial(_call, name, step, shape, operands, spread)
                for name in _candidates(shape, operands[0].dtype)
            },
        )
    last_run.algorithm = algorithm
    return _call(algorithm, step, shape, operands, spread)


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
            x, padding = (
                np.pad(x, [(0, 0), (0, 0), *((0, each % 2) for each in total)]),
                [each // 2 for each in total],
            )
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
