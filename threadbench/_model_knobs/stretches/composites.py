"""Lowering torch's functions for whole attention layers, in terms of their parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from ...kernels import _torch_private as private
from . import arithmetic, products, views
from .recording import Recording
from .strides import dense_strides
from .values import Value, require

_PARTS = views.LOWERINGS | arithmetic.LOWERINGS | products.LOWERINGS
_add, _mul, _mean, _matmul = (_PARTS[x] for x in (torch.add, torch.mul, torch.mean, torch.matmul))
_linear, _chunk, _layer_norm = (
    _PARTS[x] for x in (functional.linear, torch.chunk, functional.layer_norm)
)


def _attended(
    r: Recording,
    inputs: tuple[Value, ...],
    heads: Any,
    weight: Value,
    bias: Any,
    masks: list[Value],
) -> tuple[Value, Value]:
    """Lower multi-head attention, and return the concatenated heads and the attention weights.

    The inputs are shaped (sample, token, width).
    """
    require(all(len(each.sizes) == 3 and each.sizes[0] == inputs[0].sizes[0] for each in inputs))
    biases = (None,) * 3 if bias is None else _chunk(r, bias, 3)
    query, key, value = (
        views.transpose(
            r, views.reshape(r, _linear(r, x, own, shift), *x.sizes[:2], heads, -1), 1, 2
        )
        for x, own, shift in zip(inputs, _chunk(r, weight, 3), biases, strict=True)
    )
    mask = _add(r, *masks) if len(masks) == 2 else next(iter(masks), None)
    scores = _mul(r, _matmul(r, query, views.transpose(r, key, 2, 3)), int(query.sizes[3]) ** -0.5)
    weights = _PARTS[torch.softmax](r, _add(r, scores, mask) if mask else scores, -1)
    result = _PARTS[functional.scaled_dot_product_attention](r, query, key, value, mask)
    return views.reshape(r, views.transpose(r, result, 1, 2), inputs[0].sizes), weights


def _reported(r: Recording, weights: Value, is_needed: Any, is_averaged: Any) -> Value | None:
    return None if not is_needed else _mean(r, weights, 1) if is_averaged else weights


def _multi_head_attention(
    r: Recording, query: Value, key: Value, value: Value, width: Any, heads: Any,
    in_weight: Value, in_bias: Any, key_bias: Any, value_bias: Any, adds_zeros: Any, dropout_p: Any,
    out_weight: Value, out_bias: Any, training: Any = True, key_padding_mask: Any = None,
    need_weights: Any = True, attn_mask: Any = None, average_attn_weights: Any = True,
    is_causal: Any = False,
) -> tuple[Value, Value | None]:  # fmt: skip
    """Lower ``multi_head_attention_forward``. Its inputs and result are (token, sample, width)."""
    require(not (key_bias or value_bias or adds_zeros or is_causal or (training and dropout_p)))
    require(len(query.sizes) == 3 and query.sizes[2] == width and key.sizes == value.sizes)
    (queries, samples, _), keys = query.sizes, key.sizes[0]
    masks = []
    if attn_mask:
        require(attn_mask.sizes in ((queries, keys), (samples * heads, queries, keys)))
        is_shared = len(attn_mask.sizes) == 2
        masks.append(
            attn_mask if is_shared else views.reshape(r, attn_mask, samples, heads, queries, keys)
        )
    if key_padding_mask:
        require(key_padding_mask.sizes == (samples, keys))
        masks.append(views.reshape(r, key_padding_mask, samples, 1, 1, keys))
    # A query whose keys are all masked gives NaN with the weights, and zeros without them.
    require(all(each.dtype is query.dtype for each in masks) and not (masks and need_weights))
    inputs = tuple(views.transpose(r, each, 0, 1) for each in (query, key, value))
    result, weights = _attended(r, inputs, heads, in_weight, in_bias, masks)
    result = views.transpose(r, _linear(r, result, out_weight, out_bias), 0, 1)
    reported = _reported(r, weights, need_weights, average_attn_weights)
    return result.as_new(dense_strides(result.sizes)), reported


def _native_attention(
    r: Recording, query: Value, key: Value, value: Value, width: Any, heads: Any,
    in_weight: Value, in_bias: Value, out_weight: Value, out_bias: Value, mask: Any = None,
    need_weights: Any = True, average_attn_weights: Any = True, mask_type: Any = None,
) -> tuple[Value, Value | None]:  # fmt: skip
    require(mask is None and query.sizes == key.sizes == value.sizes and query.sizes[-1] == width)
    result, weights = _attended(r, (query, key, value), heads, in_weight, in_bias, [])
    reported = _reported(r, weights, need_weights, average_attn_weights)
    return _linear(r, result, out_weight, out_bias), reported


def _encoder_layer(r: Recording, x: Value, width: Any, heads: Any, *others: Any) -> Value:
    require(len(others) == 17)
    attention, (uses_gelu, is_norm_first, eps), weights = others[:4], others[4:7], others[7:15]
    require(others[15] is None)  # the mask
    activation = _PARTS[functional.gelu if uses_gelu else torch.relu]

    def attend(x: Value) -> Value:
        return _native_attention(r, x, x, x, width, heads, *attention, need_weights=False)[0]  # type: ignore[misc]

    def feed(x: Value) -> Any:
        return _linear(r, activation(r, _linear(r, x, *weights[4:6])), *weights[6:])

    for layer, norm in ((attend, weights[:2]), (feed, weights[2:4])):
        if is_norm_first:
            x = _add(r, layer(_layer_norm(r, x, (width,), *norm, eps)), x)
        else:
            x = _layer_norm(r, _add(r, layer(x), x), (width,), *norm, eps)
    return x


_ATTENTION, _ENCODER_LAYER = private.native_attention_layers()
LOWERINGS: dict[Any, Callable[..., Any]] = {
    functional.multi_head_attention_forward: _multi_head_attention,
    _ATTENTION: _native_attention,
    _ENCODER_LAYER: _encoder_layer,
}
