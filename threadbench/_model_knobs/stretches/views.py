"""Lowering the operators that only give other sizes and strides, or that copy."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...kernels import _torch_private as private
from .like_stock import like
from .recording import Recording
from .sizes import Size, Symbol
from .strides import (
    CHANNELS_LAST,
    Layout,
    Sizes,
    count_of,
    dense_strides,
    order_of,
    same_strides,
    viewed,
)
from .values import Value, require


class ShapeOf(tuple[Size, ...]):
    """A tuple of sizes that would be a ``torch.Size`` in stock."""


@dataclass(frozen=True)
class EmptyVector:
    """A tensor of shape ``(0,)``, such as a new key-value cache, which ``torch.cat`` skips."""

    dtype: torch.dtype


def axis_of(x: Value, dim: Any, extra: int = 0) -> int:
    count = len(x.sizes) + extra
    require(type(dim) is int and -count <= dim < count)
    return int(dim % count)


def _listed(given: Sequence[Any]) -> list[Any]:
    """Return integer arguments as a list, treating ``f(1, 2)`` and ``f((1, 2))`` alike."""
    found = list(given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given)
    require(all(type(each) in (int, Symbol) for each in found))
    return found


def _view(x: Value, sizes: Sequence[Size], change: Callable[[Layout], Layout]) -> Value:
    require(all(size > 0 for size in sizes))
    return Value(x.buffer, tuple(sizes), change(x.layout), change(x.stock), x.root)


def permute(r: Recording, x: Value, *dims: Any) -> Value:
    axes = [axis_of(x, dim) for dim in _listed(dims)]
    require(sorted(axes) == list(range(len(x.sizes))))
    sizes = [x.sizes[axis] for axis in axes]
    return _view(x, sizes, lambda at: Layout(tuple(at.strides[a] for a in axes), at.offset))


def transpose(r: Recording, x: Value, dim0: Any, dim1: Any) -> Value:
    one, other = axis_of(x, dim0), axis_of(x, dim1)
    return permute(r, x, [{one: other, other: one}.get(a, a) for a in range(len(x.sizes))])


def narrow(r: Recording, x: Value, dim: Any, start: Size, length: Size, step: int = 1) -> Value:
    axis = axis_of(x, dim)
    require(start >= 0 and start + (length - 1) * step < x.sizes[axis])

    def change(at: Layout) -> Layout:
        strides = (*at.strides[:axis], at.strides[axis] * step, *at.strides[axis + 1 :])
        return Layout(strides, at.offset + start * at.strides[axis])

    return _view(x, (*x.sizes[:axis], length, *x.sizes[axis + 1 :]), change)


def _without(x: Value, axes: Sequence[int]) -> Value:
    def kept(numbers: Sizes) -> Sizes:
        return tuple(each for axis, each in enumerate(numbers) if axis not in axes)

    return _view(x, kept(x.sizes), lambda at: Layout(kept(at.strides), at.offset))


def squeeze(r: Recording, x: Value, dim: Any = None) -> Value:
    axes = range(len(x.sizes)) if dim is None else [axis_of(x, each) for each in _listed([dim])]
    return _without(x, [axis for axis in axes if x.sizes[axis] == 1])


def unsqueeze(r: Recording, x: Value, dim: Any) -> Value:
    axis = axis_of(x, dim, 1)

    def change(at: Layout) -> Layout:
        stride = at.strides[axis] * x.sizes[axis] if axis < len(x.sizes) else 1
        return Layout((*at.strides[:axis], stride, *at.strides[axis:]), at.offset)

    return _view(x, (*x.sizes[:axis], 1, *x.sizes[axis:]), change)


def _select(r: Recording, x: Value, dim: Any, index: Size) -> Value:
    axis = axis_of(x, dim)
    return _without(narrow(r, x, axis, index + x.sizes[axis] if index < 0 else index, 1), [axis])


def _bound(given: Any, default: Size, size: Size) -> Size:
    if given is None:
        return default
    require(type(given) in (int, Symbol))
    return max(0, given + size) if given < 0 else min(given, size)


def _getitem(r: Recording, x: Any, index: Any) -> Any:
    if not isinstance(x, Value):
        require(isinstance(x, tuple))
        return ShapeOf(x[index]) if type(x) is ShapeOf and type(index) is slice else x[index]
    parts = index if type(index) is tuple else (index,)
    named = sum(each is not None and each is not Ellipsis for each in parts)
    require(named <= len(x.sizes) and sum(each is Ellipsis for each in parts) < 2)
    x, axis, skipped = _without(x, ()), 0, len(x.sizes) - named
    for part in parts:
        if part is None:
            x = unsqueeze(r, x, axis)
        elif type(part) is slice:
            size, step = x.sizes[axis], 1 if part.step is None else part.step
            require(type(step) is int and step > 0)
            start, end = _bound(part.start, 0, size), _bound(part.stop, size, size)
            x = narrow(r, x, axis, start, (end - start + (step - 1)) // step, step)
        elif part is not Ellipsis:
            require(type(part) in (int, Symbol))
            x = _select(r, x, axis, part)
            continue
        axis += skipped if part is Ellipsis else 1
    return x


def _split(r: Recording, x: Value, split_size: Any, dim: Any = 0) -> tuple[Value, ...]:
    size = x.sizes[axis_of(x, dim)]
    if isinstance(split_size, tuple | list):
        lengths = _listed([split_size])
    else:
        require(split_size > 0)
        lengths = [split_size] * int(size // split_size)
        lengths += [size % split_size] if size % split_size else []
    require(sum(lengths) == size)
    return tuple(narrow(r, x, dim, sum(lengths[:at]), each) for at, each in enumerate(lengths))


def _chunk(r: Recording, x: Value, chunks: Any, dim: Any = 0) -> tuple[Value, ...]:
    require(chunks > 0)
    return _split(r, x, (x.sizes[axis_of(x, dim)] + (chunks - 1)) // chunks, dim)


def _unbind(r: Recording, x: Value, dim: Any = 0) -> tuple[Value, ...]:
    return tuple(_select(r, x, dim, index) for index in range(x.sizes[axis_of(x, dim)]))


def _expand(r: Recording, x: Value, *given: Any) -> Value:
    wanted = _listed(given)
    require(len(wanted) >= len(x.sizes) > 0 and all(n > 0 for n in wanted[: -len(x.sizes)]))
    while len(x.sizes) < len(wanted):
        x = unsqueeze(r, x, 0)
    sizes = [own if size == -1 else size for own, size in zip(x.sizes, wanted, strict=True)]
    grows = [own != size for own, size in zip(x.sizes, sizes, strict=True)]
    require(all(own == 1 for own, does in zip(x.sizes, grows, strict=True) if does))

    def change(at: Layout) -> Layout:
        return Layout(
            tuple(0 if g else n for g, n in zip(grows, at.strides, strict=True)), at.offset
        )

    return _view(x, sizes, change)


def _completed(wanted: list[Size], count: Size) -> Sizes:
    known = [size for size in wanted if size != -1]
    require(len(wanted) - len(known) < 2 and all(size > 0 for size in known))
    sizes = tuple(count // count_of(known) if size == -1 else size for size in wanted)
    require(count_of(sizes) == count)
    return sizes


def reshape(r: Recording, x: Value, *given: Any, must_be_view: bool = False) -> Value:
    sizes = _completed(_listed(given), count_of(x.sizes))
    if (strides := viewed(x.sizes, x.strides, sizes)) is None:
        own = r.in_order(x).laid(sizes, dense_strides(sizes))
    else:
        own = x.laid(sizes, strides)
    if (stock := viewed(x.sizes, x.stock.strides, sizes)) is None:
        require(not must_be_view)
        return own.as_new(dense_strides(sizes))
    return Value(own.buffer, sizes, own.layout, Layout(stock, x.stock.offset), x.root)


def _as_view(r: Recording, x: Value, *given: Any) -> Value:
    return reshape(r, x, *given, must_be_view=True)


def _flatten(r: Recording, x: Value, start_dim: Any = 0, end_dim: Any = -1) -> Value:
    first, last = axis_of(x, start_dim), axis_of(x, end_dim)
    require(first <= last)
    return x if first == last else reshape(r, x, (*x.sizes[:first], -1, *x.sizes[last + 1 :]))


def _unflatten(r: Recording, x: Value, dim: Any, sizes: Any) -> Value:
    axis = axis_of(x, dim)
    own = _completed(_listed([sizes]), x.sizes[axis])
    return _as_view(r, x, (*x.sizes[:axis], *own, *x.sizes[axis + 1 :]))


def _contiguous(r: Recording, x: Value, memory_format: Any = torch.contiguous_format) -> Value:
    is_last = memory_format == torch.channels_last and len(x.sizes) == 4
    require(is_last or memory_format == torch.contiguous_format)
    strides = dense_strides(x.sizes, CHANNELS_LAST if is_last else None)
    return x if same_strides(x.sizes, x.stock.strides, strides) else x.as_new(strides)


def _clone(r: Recording, x: Value) -> Value:
    return x.as_new(like(torch.clone, x).strides(x.sizes))


def _to(r: Recording, x: Value, *given: Any, dtype: Any = None, device: Any = None) -> Value:
    for each in (*given, device):
        if isinstance(each, Value | torch.dtype):
            dtype = each.dtype if isinstance(each, Value) else each
        else:
            require(each is None or str(each) == "cpu")
    if dtype in (None, x.dtype):
        return x
    return r.cast(x, dtype).as_new(like(torch.clone, x).strides(x.sizes))


def _joined(*given: Any) -> Tensor:
    *tensors, axis, has_empty = given
    return torch.cat([*tensors, *[tensors[0].new_empty(0)] * has_empty], axis)


def cat(r: Recording, tensors: Any, dim: Any = 0) -> Value:
    """Lower ``torch.cat``. The result is stored channels-last if any of the inputs is."""
    require(all(each.dtype is tensors[0].dtype for each in tensors))
    given, tensors = tensors, [each for each in tensors if type(each) is not EmptyVector]
    require(tensors and all(isinstance(each, Value) for each in tensors))
    first = tensors[0]
    axis = axis_of(first, dim)
    sizes = (
        *first.sizes[:axis],
        sum(each.sizes[axis] for each in tensors),
        *first.sizes[axis + 1 :],
    )
    for each in tensors:
        require(len(each.sizes) == len(sizes))
        require(all(a == axis or n == sizes[a] for a, n in enumerate(each.sizes)))
    likeness = like(_joined, *tensors, options=(axis, len(given) > len(tensors)))
    is_last = len(sizes) == 4 and any(x.strides[1] == 1 and x.sizes[1] != 1 for x in tensors)
    result = r.new(sizes, first.dtype, CHANNELS_LAST if is_last else likeness.order)
    start: Size = 0
    for each in tensors:
        r.copy_into(result.laid(each.sizes, result.strides, start * result.strides[axis]), each)
        start += each.sizes[axis]
    return result.as_new(likeness.strides(sizes))


def _stack(r: Recording, tensors: Any, dim: Any = 0) -> Value:
    require(all(isinstance(each, Value) for each in tensors))
    return cat(r, [unsqueeze(r, each, dim) for each in tensors], dim)


def _roll(r: Recording, x: Value, shifts: Any, dims: Any) -> Value:
    require(len(_listed([shifts])) == len(_listed([dims])) > 0)
    for shift, dim in zip(_listed([shifts]), _listed([dims]), strict=True):
        size = x.sizes[axis_of(x, dim)]
        x = cat(r, _split(r, x, [size - shift % size, shift % size], dim)[::-1], dim)
    return x


def _padded_by_one(x: Tensor, count: int) -> Tensor:
    return functional.pad(x, (1,) * count)


def _pad(r: Recording, x: Value, pad: Any, mode: Any = "constant", value: Any = None) -> Value:
    """Lower constant padding.

    A convolution may read the unpadded images, so that no copy is made.
    """
    pads = _listed([pad])
    require(mode == "constant" and len(pads) % 2 == 0 and len(pads) <= 2 * len(x.sizes))
    require(all(each >= 0 for each in pads) and type(value or 0) in (int, float))
    if not any(pads):
        return _clone(r, x)
    likeness = like(_padded_by_one, x, options=(len(pads),))
    pairs = [
        *[(0, 0)] * (len(x.sizes) - len(pads) // 2),
        *zip(pads[-2::-2], pads[::-2], strict=True),
    ]
    sizes = tuple(size + sum(pair) for size, pair in zip(x.sizes, pairs, strict=True))
    result = r.new(sizes, x.dtype, order_of(x.sizes, x.strides))
    start = sum(pair[0] * step for pair, step in zip(pairs, result.strides, strict=True))
    r.copy_into(result, float(value or 0))
    r.copy_into(result.laid(x.sizes, result.strides, start), x)
    result = result.as_new(likeness.strides(sizes))
    is_of_images = len(sizes) == 4 and len(pads) <= 4 and not value
    return replace(result, unpadded=(x, (*pairs[2], *pairs[3]))) if is_of_images else result


def _size(r: Recording, x: Value, dim: Any = None) -> Any:
    return ShapeOf(x.sizes) if dim is None else x.sizes[axis_of(x, dim)]


def _t(r: Recording, x: Value) -> Value:
    require(len(x.sizes) == 2)
    return transpose(r, x, 0, 1)


def _attribute(r: Recording, x: Any, name: str) -> Any:
    require(isinstance(x, Value) and name in ("shape", "T", "mT"))
    return _size(r, x) if name == "shape" else _t(r, x) if name == "T" else transpose(r, x, -1, -2)


def _dropout(
    r: Recording, x: Value, p: Any = 0.5, training: Any = True, inplace: Any = False
) -> Any:
    require(type(p) in (int, float) and 0 <= p <= 1 and (training is False or p == 0))
    return x


def by_name(**functions: Callable[..., Any]) -> dict[Any, Callable[..., Any]]:
    """Map the ``Tensor`` method and any ``torch`` function of each name to its lowering."""
    homes = (torch, Tensor)
    return {
        getattr(h, n): f for n, f in functions.items() for h in homes if callable(getattr(h, n, 0))
    }


LOWERINGS: dict[Any, Callable[..., Any]] = {
    **by_name(permute=permute, transpose=transpose, t=_t, squeeze=squeeze, unsqueeze=unsqueeze),
    **by_name(reshape=reshape, view=_as_view, flatten=_flatten, unflatten=_unflatten),
    **by_name(split=_split, chunk=_chunk, unbind=_unbind, select=_select, narrow=narrow),
    **by_name(expand=_expand, contiguous=_contiguous, clone=_clone, to=_to, type_as=_to),
    **by_name(cat=cat, concat=cat, stack=_stack, roll=_roll, size=_size),
    Tensor.view_as: lambda r, x, other: _as_view(r, x, other.sizes),
    Tensor.expand_as: lambda r, x, other: _expand(r, x, other.sizes),
    Tensor.float: lambda r, x: _to(r, x, torch.float32),
    Tensor.half: lambda r, x: _to(r, x, torch.float16),
    Tensor.bfloat16: lambda r, x: _to(r, x, torch.bfloat16),
    operator.getitem: _getitem,
    getattr: _attribute,
    **dict.fromkeys([functional.pad, private.native_pad()], _pad),
    **dict.fromkeys([functional.dropout, functional.dropout2d], _dropout),
}
