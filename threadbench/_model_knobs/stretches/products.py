"""Lowering dense layers, matrix products and attention."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...kernels._native import gemm, jobs
from ...kernels._native.jobs import Operation
from .like_stock import like
from .recording import Recording, broadcast, is_one_axis, spread
from .sizes import Size
from .strides import Sizes, count_of, dense_strides, merged, same_strides
from .values import Elementwise, KernelCall, Value, address_of, require
from .views import by_name

_TOKENS_BEFORE_HEADS = (0, 2, 1, 3)  # the next dense layer reads attention's result in this order


def _matrices(value: Value, strides: Sizes) -> dict[str, Any]:
    names = ("outer_stride", "inner_stride", "row_stride", "column_stride")
    steps = dict(zip(names, strides, strict=True))
    return {"data": address_of(value), "type": jobs.TYPES[value.dtype], **steps}


def _check(r: Recording, rows: Size, *operands: Any) -> None:
    require(all(isinstance(each, Value) and each.dtype is operands[0].dtype for each in operands))
    require(r.choices.takes_products and operands[0].dtype in jobs.FLOATS)
    require(not gemm.is_quicker_in_torch(operands[0].dtype, rows))


def _product(r: Recording, left: Value, right: Value, sizes: Sizes) -> Value:
    """Record the batched product of two four-axis values. The result is float32, with ``sizes``."""
    (outer, inner, rows, depth), columns = left.sizes, right.sizes[3]
    fields = {
        "left": _matrices(left, left.strides),
        "right": _matrices(right, right.strides),
        "outer": outer,
        "inner": inner,
        "rows": rows,
        "columns": columns,
        "depth": depth,
    }
    result = r.new(sizes, torch.float32)
    work = outer * inner * (rows + gemm.WORK_FOR_A_WEIGHT) * columns * depth
    return r.add(KernelCall(jobs.Gemm, fields, [left, right], result, columns, work))


def _times_matrix(r: Recording, x: Value, matrix: Value, bias: Any = None) -> Value:
    require(x.sizes and x.sizes[-1] == matrix.sizes[0])
    leading = range(len(x.sizes) - 1)
    rows = count_of(x.sizes[:-1])
    _check(r, rows, x, matrix, *([] if bias is None else [bias]))
    x = x if is_one_axis(x, leading) else r.in_order(x)
    row_stride = (merged(zip(x.sizes[:-1], x.strides[:-1], strict=True)) or [(1, 0)])[0][1]
    left = x.laid((1, 1, rows, x.sizes[-1]), (0, 0, row_stride, x.strides[-1]))
    right = matrix.laid((1, 1, *matrix.sizes), (0, 0, *matrix.strides))
    sizes = (*x.sizes[:-1], matrix.sizes[1])
    result = _product(r, left, right, sizes)
    if bias is not None:
        require(broadcast(sizes, bias.sizes) == sizes)
        result = r.apply(Operation.ADD, result, bias)
    r.reached += [("linear", matrix), ("fuse", matrix)]
    return r.cast(result, x.dtype).as_new(dense_strides(sizes))


def _linear(r: Recording, input: Value, weight: Value, bias: Any = None) -> Value:
    require(len(weight.sizes) == 2 and (bias is None or len(bias.sizes) == 1))
    return _times_matrix(r, input, weight.laid(weight.sizes[::-1], weight.strides[::-1]), bias)


def _addmm(r: Recording, bias: Value, left: Value, right: Value) -> Value:
    require(len(left.sizes) == len(right.sizes) == 2)
    return _times_matrix(r, left, right, bias)


def _with_two_batch_axes(r: Recording, x: Value, batch: Sizes) -> Value:
    x = spread(x, (*batch, *x.sizes[-2:]))
    x = x if is_one_axis(x, range(len(batch) - 1)) else r.in_order(x)
    outer = merged(zip(batch[:-1], x.strides, strict=False)) or [(1, 0)]
    inner = (batch[-1], x.strides[-3]) if batch else (1, 0)
    return x.laid((outer[0][0], inner[0], *x.sizes[-2:]), (outer[0][1], inner[1], *x.strides[-2:]))


def _matmul(r: Recording, left: Value, right: Value) -> Value:
    require(len(left.sizes) > 1 and len(right.sizes) > 1 and left.sizes[-1] == right.sizes[-2])
    if len(right.sizes) == 2:
        return _times_matrix(r, left, right)
    _check(r, left.sizes[-2], left, right)
    batch = broadcast(left.sizes[:-2], right.sizes[:-2])
    sizes = (*batch, left.sizes[-2], right.sizes[-1])
    first, second = (_with_two_batch_axes(r, each, batch) for each in (left, right))
    result = _as_attention(r, left, second, sizes) or _product(r, first, second, sizes)
    return r.cast(result, left.dtype).as_new(dense_strides(sizes))


def _of_rank(rank: int) -> Callable[..., Value]:
    def lower(r: Recording, left: Value, right: Value) -> Value:
        require(len(left.sizes) == len(right.sizes) == rank and left.sizes[:-2] == right.sizes[:-2])
        return _matmul(r, left, right)

    return lower


def _attention(
    r: Recording, query: Value, key: Value, value: Value, mask: Value | None, **options: Any
) -> Value:
    """Record an attention kernel on four-axis values, whose sizes the caller has checked."""
    query, key, value = (
        each if each.strides[3] == 1 else r.in_order(each) for each in (query, key, value)
    )
    (samples, heads, queries, width), (_, shared, keys, value_width) = query.sizes, value.sizes
    result = r.new((samples, heads, queries, value_width), query.dtype, _TOKENS_BEFORE_HEADS)
    operands = {"query": query, "key": key, "value": value} | ({"mask": mask} if mask else {})
    fields = {
        **{name: _matrices(x, x.strides) for name, x in (operands | {"output": result}).items()},
        "samples": samples,
        "heads": heads,
        "queries": queries,
        "keys": keys,
        "width": width,
        "value_width": value_width,
        "group": heads // shared,
        **options,
    }
    work = samples * heads * (queries + gemm.WORK_FOR_A_WEIGHT) * keys * (width + value_width)
    return r.add(
        KernelCall(jobs.Attention, fields, [*operands.values()], result, value_width, work)
    )


def _writer_of(value: Any) -> Elementwise | KernelCall | None:
    """Return the operation that computed all of a value, in order, looking through casts."""
    writer = value.buffer.writer if isinstance(value, Value) else None
    if not (writer and writer.result.sizes == value.sizes and value.layout.offset == 0):
        return None
    if not all(
        same_strides(value.sizes, x.strides, dense_strides(x.sizes)) for x in (value, writer.result)
    ):
        return None
    is_whole = count_of(value.sizes) == value.buffer.count
    casts = (None, Operation.TO_BFLOAT16, Operation.TO_FLOAT16)
    if is_whole and isinstance(writer, Elementwise) and writer.operation in casts:
        return _writer_of(writer.sources[0])
    return writer if is_whole else None


def _is(writer: Any, *operations: Operation) -> bool:
    return isinstance(writer, Elementwise) and writer.operation in operations


def _as_attention(r: Recording, weights: Value, value: Value, sizes: Sizes) -> Value | None:
    """Lower a spelled-out ``softmax(query @ key * scale + mask) @ value`` to one attention kernel.

    Return None if ``weights`` were not computed in that way. If nothing else needs the scores, they
    are never computed as a whole.
    """
    step: Any = _writer_of(weights)
    if not (_is(step, Operation.SOFTMAX) and len(sizes) in (3, 4)):
        return None
    if step.span != weights.sizes[-1] or step.order[-1] != len(sizes) - 1:
        return None
    step, mask, scale = _writer_of(step.sources[0]), None, 1.0
    if _is(step, Operation.ADD) and len(step.reads) == 2 and step.reads[1].dtype in jobs.FLOATS:
        step, mask = _writer_of(step.sources[0]), spread(step.sources[1], (1, *weights.sizes)[-4:])
    if _is(step, Operation.MULTIPLY, Operation.DIVIDE) and type(step.sources[1]) is float:
        factor = step.sources[1]
        scale = factor if step.operation is Operation.MULTIPLY or not factor else 1 / factor
        step = _writer_of(step.sources[0]) if factor else None
    if not (isinstance(step, KernelCall) and step.job is jobs.Gemm):
        return None
    query, key = step.reads
    if query.sizes[:3] != (1, *sizes)[-4:-1] or query.dtype is not value.dtype:
        return None
    key = key.laid(*((*each[:2], each[3], each[2]) for each in (key.sizes, key.strides)))
    result = _attention(r, query, key, value, mask, scale=scale, when_all_masked=math.nan)
    return result.laid(sizes, result.strides[-len(sizes) :])


def _stock_attention(query: Tensor, key: Tensor, value: Tensor, mask: Any, is_causal: bool) -> Any:
    is_grouped = query.shape[1] != key.shape[1]
    return functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=is_causal, enable_gqa=is_grouped
    )


def _scaled_dot_product_attention(
    r: Recording,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    scale: Any = None,
    enable_gqa: Any = False,
) -> Value:
    require(len(query.sizes) == len(key.sizes) == 4 and key.sizes == value.sizes)
    samples, heads, queries, width = query.sizes
    _check(r, queries, query, key, value)
    require(dropout_p == 0 and type(is_causal) is bool and not (is_causal and attn_mask))
    require(key.sizes[0] == samples and key.sizes[3] == width)
    require(heads % key.sizes[1] == 0 if enable_gqa else heads == key.sizes[1])
    require(scale is None or type(scale) in (int, float))
    likeness = like(_stock_attention, query, key, value, attn_mask, options=(is_causal,))
    if attn_mask:
        scores = (samples, heads, queries, key.sizes[2])
        require(broadcast(scores, attn_mask.sizes) == scores)
        attn_mask = spread(attn_mask, scores)
    scale = int(width) ** -0.5 if scale is None else scale
    options = {"is_causal": is_causal, "scale": scale, "when_all_masked": 1}
    result = _attention(r, query, key, value, attn_mask, **options)
    return result.as_new(likeness.strides(result.sizes))


LOWERINGS: dict[Any, Callable[..., Any]] = {
    **by_name(matmul=_matmul, mm=_of_rank(2), bmm=_of_rank(3), addmm=_addmm),
    operator.matmul: _matmul,
    functional.linear: _linear,
    functional.scaled_dot_product_attention: _scaled_dot_product_attention,
}
