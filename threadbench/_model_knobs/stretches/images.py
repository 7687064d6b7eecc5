"""Lowering convolutions, pooling and resizing. Their kernels work on channels-last float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...kernels import _algorithms, _shape
from ...kernels._native import gemm, grouped, jobs
from ...kernels._native.jobs import Operation, PoolingKind
from ..operators.conv import ConvCall
from . import views
from .like_stock import like
from .recording import Recording
from .sizes import Size, example_of
from .strides import CHANNELS_LAST, Sizes, count_of, dense_strides, same_strides
from .values import CannotLower, KernelCall, Value, address_of, require

_WIDE_GROUP = 32  # channels, from which Winograd on each group beats the grouped kernel
_GROUP_WORK_FOR_A_THREAD = 1 << 23  # multiply-adds, since the groups run one after another


def _usable(r: Recording, x: Value) -> Value:
    require(len(x.sizes) == 4 and x.dtype in jobs.FLOATS)
    x = r.cast(x, torch.float32)
    return x if x.strides[1] == 1 or x.sizes[1] == 1 else r.in_order(x, CHANNELS_LAST)


def _images(x: Value) -> dict[str, Any]:
    """Return the fields of a ``jobs.Images``. An axis of size 1 gets the stride of dense images."""
    count, channels, height, width = x.sizes
    pixel_stride = channels if width == 1 else x.strides[3]
    row_stride = width * pixel_stride if height == 1 else x.strides[2]
    image_stride = height * row_stride if count == 1 else x.strides[0]
    return {
        "data": address_of(x),
        "count": count,
        "channels": channels,
        "height": height,
        "width": width,
        "image_stride": image_stride,
        "row_stride": row_stride,
        "pixel_stride": pixel_stride,
    }


def _window(*pairs: Sequence[Size]) -> dict[str, Any]:
    """Return a window's fields, from the kernel, stride, dilation, padding and output size."""
    numbers = [number for pair in pairs for number in pair]
    return {name: n for (name, *_), n in zip(jobs.Window._fields_, numbers, strict=True)}


def _stock_order(x: Value, weight: Value, shape: _shape.Shape) -> Sequence[int] | None:
    """Return the axis order of stock's convolution result, or None if it is contiguous.

    The layout depends on the backend that torch picks, so torch is asked about tensors of the real
    sizes.
    """

    def unfilled(value: Value) -> Tensor:
        sizes, strides = (
            list(map(example_of, each)) for each in (value.sizes, value.stock.strides)
        )
        return torch.empty_strided(sizes, strides, dtype=value.dtype, device="cpu")

    if all(each.stock.strides == dense_strides(each.sizes) for each in (x, weight)):
        return None
    layout = ConvCall(unfilled(x), unfilled(weight), None, shape).stock_layout()
    return CHANNELS_LAST if layout == torch.channels_last else None


def _has_groups_for_winograd(r: Recording, shape: _shape.Shape) -> bool:
    stride, padding, dilation, groups = shape.geometry
    fits = shape.kernel == (3, 3) and max(*stride, *dilation, *padding) == 1 and groups > 1
    is_wide = min(shape.weight[0] // groups, shape.weight[1]) >= _WIDE_GROUP
    is_large = shape.multiply_adds // groups >= _GROUP_WORK_FOR_A_THREAD * torch.get_num_threads()
    return r.choices.convolution == "winograd" and fits and is_wide and is_large


def _group_by_group(r: Recording, x: Value, weight: Value, bias: Any, shape: _shape.Shape) -> Value:
    """Lower a grouped convolution as one dense convolution for each group."""
    groups, padding = shape.geometry.groups, shape.geometry.padding
    inputs, outputs = shape.weight[1], shape.weight[0] // groups
    parts = []
    for group in range(groups):
        own_x = views.narrow(r, x, 1, group * inputs, inputs)
        own_weight = views.narrow(r, weight, 0, group * outputs, outputs)
        own_bias = None if bias is None else views.narrow(r, bias, 0, group * outputs, outputs)
        parts.append(_conv2d(r, own_x, own_weight, own_bias, padding=padding))
    return views.cat(r, parts, 1)


def _conv2d(
    r: Recording,
    input: Value,
    weight: Value,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Value:
    require(r.choices.convolution and len(input.sizes) == len(weight.sizes) == 4)
    require(weight.dtype is input.dtype and input.dtype in jobs.FLOATS)
    require(not gemm.is_quicker_in_torch(input.dtype, count_of(input.sizes)))
    require(bias is None or (bias.sizes == weight.sizes[:1] and bias.dtype is input.dtype))
    sizes = (example_of(input.sizes[0]), int(input.sizes[1]), *map(example_of, input.sizes[2:]))
    try:
        shape = _shape.checked(
            sizes, tuple(map(int, weight.sizes)), stride, padding, dilation, groups
        )
    except ValueError:
        raise CannotLower from None
    algorithm = _algorithms.for_layer(str(r.choices.convolution), shape, "float32", False)
    require(algorithm and algorithm.engine == "compiled")
    name = algorithm.name  # type: ignore[union-attr]
    order = _stock_order(input, weight, shape)
    if _has_groups_for_winograd(r, shape):
        joined = _group_by_group(r, input, weight, bias, shape)
        return joined.as_new(dense_strides(joined.sizes, order))
    stride, padding, dilation, groups = shape.geometry
    axes = zip(input.sizes[2:], padding, shape.reach, stride, strict=True)
    size = [(length + (2 * pad - reach)) // step + 1 for length, pad, reach, step in axes]
    require(all(length > 0 for length in size))

    x = input
    if input.unpadded and name != "winograd":
        x, (top, _, left, _) = input.unpadded
        padding = padding[0] + top, padding[1] + left
    x, filters = _usable(r, x), r.cast(weight, torch.float32)
    is_last = same_strides(
        filters.sizes, filters.strides, dense_strides(filters.sizes, CHANNELS_LAST)
    )
    filters = r.in_order(filters, CHANNELS_LAST if is_last else None)
    names = ("filter_stride", "channel_stride", "", "tap_stride")
    steps = {name: step for name, step in zip(names, filters.strides, strict=True) if name}
    fields = {
        "input": _images(x),
        "filters": {"data": address_of(filters), "count": shape.weight[0], **steps},
        "window": _window(shape.kernel, stride, dilation, padding, size),
    }
    result = r.new((x.sizes[0], shape.weight[0], *size), torch.float32, CHANNELS_LAST)
    work = count_of(result.sizes) * count_of(shape.weight[1:])
    if name == "direct":
        fields |= {"groups": groups, "spacing_y": 1, "spacing_x": 1}  # type: ignore[dict-item]
        work *= grouped.WORK_FOR_A_PRODUCT
    job = {"winograd": jobs.Winograd, "im2col": jobs.Im2col, "direct": jobs.Grouped}[name]
    keeps_size = x.sizes[2:] == result.sizes[2:] if shape.kernel == stride == (1, 1) else False
    is_kept = weight.is_input and filters.buffer is weight.buffer
    facts = {
        "shape": shape,
        "is_pointwise": keeps_size and not any(padding),
        "is_last": is_last,
        "weight": weight.buffer.tensor if is_kept else None,
    }
    result = r.add(KernelCall(job, fields, [x, filters], result, shape.weight[0], work, facts))
    if bias is not None:
        result = r.apply(
            Operation.ADD, result, bias.laid((*bias.sizes, 1, 1), (*bias.strides, 0, 0))
        )
    r.reached += [(knob, weight) for knob in ("conv", "fuse", "memory_format")]
    return r.cast(result, input.dtype).as_new(dense_strides(result.sizes, order))


def _pair(given: Any, least: int) -> tuple[int, int]:
    values = list(given) if isinstance(given, tuple | list) else [given]
    require(len(values) in (1, 2) and all(type(each) is int and each >= least for each in values))
    return values[0], values[-1]


def _pooled(
    r: Recording,
    x: Value,
    kind: PoolingKind,
    kernel: Sizes,
    stride: Sizes,
    padding: Sizes,
    size: Sizes,
) -> Value:
    images = _usable(r, x)
    result = r.new((*x.sizes[:2], *size), torch.float32, CHANNELS_LAST)
    window = _window(kernel, stride, (1, 1), padding, size)
    fields = {"input": _images(images), "window": window, "kind": kind}
    work = grouped.WORK_FOR_A_PRODUCT * count_of(result.sizes) * count_of(kernel)
    r.add(KernelCall(jobs.Pooling, fields, [images], result, x.sizes[1], work))
    strides = like(functional.avg_pool2d, x, options=(1,)).strides(result.sizes)
    return r.cast(result, x.dtype).as_new(strides)


def _sliding(
    r: Recording,
    x: Value,
    kind: PoolingKind,
    kernel: Any,
    stride: Any,
    padding: Any,
    rounds_up: Any,
) -> Value:
    require(len(x.sizes) == 4 and type(rounds_up) is bool)
    kernel, stride, padding = _pair(kernel, 1), _pair(stride or kernel, 1), _pair(padding, 0)
    size = []
    for length, reach, step, pad in zip(x.sizes[2:], kernel, stride, padding, strict=True):
        count = (length + (2 * pad - reach + rounds_up * (step - 1))) // step + 1
        if rounds_up and (count - 1) * step >= length + pad:  # it would start in the padding
            count -= 1
        require(count > 0 and 2 * pad <= reach)
        size.append(count)
    return _pooled(r, x, kind, kernel, stride, padding, tuple(size))


def _max_pool2d(
    r: Recording,
    x: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    return_indices: Any = False,
) -> Value:
    require(_pair(dilation, 1) == (1, 1) and return_indices is False)
    return _sliding(r, x, PoolingKind.LARGEST, kernel_size, stride, padding, ceil_mode)


def _avg_pool2d(
    r: Recording,
    x: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor_override: Any = None,
) -> Value:
    counts_padding = count_include_pad and any(_pair(padding, 0))
    require(divisor_override is None and not (counts_padding and ceil_mode))
    kind = PoolingKind.AVERAGE_WITH_PADDING if counts_padding else PoolingKind.AVERAGE
    return _sliding(r, x, kind, kernel_size, stride, padding, ceil_mode)


def _adaptive_avg_pool2d(r: Recording, x: Value, output_size: Any) -> Value:
    size = _pair(output_size, 1)
    require(len(x.sizes) == 4 and x.sizes[2] % size[0] == 0 and x.sizes[3] % size[1] == 0)
    kernel = x.sizes[2] // size[0], x.sizes[3] // size[1]
    return _pooled(r, x, PoolingKind.AVERAGE, kernel, kernel, (0, 0), size)


def _doubled(x: Tensor) -> Tensor:
    doubled: Tensor = functional.interpolate(x, scale_factor=2)
    return doubled


def is_repetition(
    size: Any = None, scale_factor: Any = None, mode: Any = "nearest", *_: Any, **__: Any
) -> bool:
    """Whether a call of ``interpolate`` with these options repeats each pixel 2, 4 or 8 times."""
    return size is None and mode == "nearest" and scale_factor in (2, 4, 8)


def _interpolate(
    r: Recording, x: Value, size: Any = None, scale_factor: Any = None, mode: Any = "nearest",
    align_corners: Any = None, recompute_scale_factor: Any = None, antialias: Any = False,
) -> Value:  # fmt: skip
    require(is_repetition(size, scale_factor, mode) and align_corners is None and not antialias)
    require(len(x.sizes) == 4)
    (count, channels, height, width), times = x.sizes, int(scale_factor)
    images = r.in_order(x, CHANNELS_LAST)
    image_stride, channel_stride, row_stride, pixel_stride = images.strides
    sizes = (count, height, times, width, times, channels)
    copy = r.in_order(
        images.laid(sizes, (image_stride, row_stride, 0, pixel_stride, 0, channel_stride))
    )
    sizes = (count, channels, height * times, width * times)  # type: ignore[assignment]
    result = copy.laid(sizes, dense_strides(sizes, CHANNELS_LAST))
    return result.as_new(like(_doubled, x).strides(sizes))


LOWERINGS: dict[Any, Callable[..., Any]] = {
    torch.conv2d: _conv2d,
    **dict.fromkeys([functional.max_pool2d, torch.max_pool2d], _max_pool2d),
    functional.avg_pool2d: _avg_pool2d,
    functional.adaptive_avg_pool2d: _adaptive_avg_pool2d,
    functional.interpolate: _interpolate,
}
