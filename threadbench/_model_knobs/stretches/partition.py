"""Dividing a graph into stretches and the nodes between them, which run as stock."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from ...kernels import _torch_private as private
from ...kernels._native import jobs
from . import arithmetic, images
from .lowering import HEAVY, LOWERINGS, PRODUCTS, function_of
from .recording import Choices

_FEWEST_LIGHT_NODES = 8  # in a stretch with no kernel. Fewer are done sooner by torch
# These change nothing, draw no random number and return no view that a later node could change. So
# one that needs nothing from a stretch may run before it, and need not end it.
_MOVABLE_NAMES = """
    arange zeros ones full tensor empty zeros_like ones_like full_like new_ones new_zeros new_full
    gather index_select cumsum tril triu cos sin log item long int bool type ne eq lt le gt ge
    and_ or_ invert logical_not logical_and logical_or min max repeat repeat_interleave outer
"""
_MOVABLE = {
    getattr(home, name, None)
    for name in _MOVABLE_NAMES.split()
    for home in (torch, Tensor, operator)
} - {None}


def _examples(node: fx.Node) -> list[Any]:
    """Return the example values that Dynamo recorded for a node. An untraced graph has none."""
    return private.tree_leaves(node.meta.get("example_value", ()))


def _has_types(node: fx.Node, types: Any) -> bool:
    return all(
        each.dtype in types and each.device.type == "cpu"
        for each in _examples(node)
        if isinstance(each, Tensor)
    )


def _is_about_sizes(node: fx.Node) -> bool:
    return "example_value" in node.meta and not any(isinstance(x, Tensor) for x in _examples(node))


def can_be_lowered(node: fx.Node, choices: Choices) -> bool:
    """Return whether the kernels seem to support a node, from its function, options and types.

    Lowering may still refuse the node.
    """
    function = function_of(node)
    if function not in LOWERINGS or "out" in node.kwargs:
        return False
    if function in PRODUCTS and not choices.takes_products:
        return False
    if function is functional.interpolate and not images.is_repetition(
        *node.args[1:], **node.kwargs
    ):
        return False
    operands = node.all_input_nodes
    return _has_types(node, jobs.FLOATS) and all(_has_types(x, jobs.TYPES) for x in operands)


def _changes_a_tensor(node: fx.Node) -> bool:
    return arithmetic.works_in_place(function_of(node), node.args, dict(node.kwargs))


def _is_movable(node: fx.Node) -> bool:
    function = function_of(node)
    if function is functional.embedding:  # with a largest norm, it changes its weight
        return (node.args[3] if len(node.args) > 3 else node.kwargs.get("max_norm")) is None
    if function in (functional.batch_norm, functional.dropout, functional.dropout2d):
        return False
    is_known = function in _MOVABLE or function in LOWERINGS or private.is_usage_log(function)
    return node.op == "get_attr" or (
        is_known and "out" not in node.kwargs and not _changes_a_tensor(node)
    )


def parts_of(nodes: Sequence[fx.Node]) -> Iterator[fx.Node | list[fx.Node]]:
    """Yield the nodes as one stretch, or one by one if they are not worth a compiled call."""
    if len(nodes) >= _FEWEST_LIGHT_NODES or any(function_of(node) in HEAVY for node in nodes):
        yield list(nodes)
    else:
        yield from nodes


def partition(graph: fx.Graph, choices: Choices) -> Iterator[fx.Node | list[fx.Node]]:
    """Yield a graph's stretches, as lists of nodes, and the single nodes between them.

    The order is the graph's, except that an independent node may move ahead of a stretch.
    """
    stretch: dict[fx.Node, None] = {}
    may_move = True
    for node in (each for each in graph.nodes if each.op not in ("placeholder", "output")):
        is_fed = any(each in stretch for each in node.all_input_nodes)
        if can_be_lowered(node, choices) and (is_fed or not _is_about_sizes(node)):
            stretch[node] = None
            may_move &= not _changes_a_tensor(node)
            continue
        if is_fed or not (_is_movable(node) and may_move):
            yield from parts_of(list(stretch))
            stretch, may_move = {}, True
        yield node
    yield from parts_of(list(stretch))
