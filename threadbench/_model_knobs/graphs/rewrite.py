"""Rewriting a captured graph to fuse steps, and to let its internal images be channels-last.

The rewrite looks only at the graph's shape. Sizes, strides and the knobs are looked at on each
call, so one rewritten graph serves any batch size and any settings.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import fx
from torch.nn import functional

from . import calls, chains, dense
from .calls import Call, Kind
from .private_images import PrivateImages, apply, exposed


def _reads_sizes(node: fx.Node) -> bool:
    if node.op == "call_method":
        return node.target in PrivateImages.ATTRIBUTES
    return node.target is getattr and node.args[1] in PrivateImages.ATTRIBUTES


def _is_harmless(node: fx.Node, call: Call | None) -> bool:
    """Whether a node changes no tensor, so that work may be moved past it."""
    if call is None:
        is_passive = node.op in ("placeholder", "get_attr") or node.target is operator.getitem
        return is_passive or _reads_sizes(node)
    return not (call.in_place or call.details.get("training"))


def _follow_aliases(graph: fx.Graph) -> None:
    """Remove identity nodes, and make later nodes use the result of each in-place call.

    After ``y = relu_(x)``, later uses of ``x`` become uses of ``y``.
    """
    places = {node: at for at, node in enumerate(graph.nodes)}
    for node in list(graph.nodes):
        call = calls.read(node)
        source = node.args[0] if call else None
        if not (call and isinstance(source, fx.Node)):
            continue
        if call.kind is Kind.IDENTITY:
            node.replace_all_uses_with(source)
            graph.erase_node(node)
        elif call.in_place and _is_tensor(source):
            for user in [each for each in source.users if places[each] > places[node]]:
                user.replace_input_with(source, node)


def _is_tensor(node: fx.Node) -> bool:
    """Return whether a node gave a tensor when Dynamo traced it, assuming so if it was not traced.

    This matters because ``+=`` on a size makes a new number, and changes nothing in place.
    """
    return isinstance(node.meta.get("example_value", torch.Tensor()), torch.Tensor)


def _can_follow(call: Call, earlier: list[Call]) -> bool:
    """Return whether a call can extend a chain that holds the ``earlier`` calls.

    A clamp and a pool give the same result in either order. A training batch norm always starts a
    new chain.
    """
    kinds = [each.kind for each in earlier]
    if call.kind.value > Kind.POOL.value or call.kind in kinds or call.details.get("training"):
        return False
    return call.kind in (Kind.CLAMP, Kind.POOL) or call.kind.value > max(k.value for k in kinds)


class _Rewriter:
    """Rewrites one graph in place."""

    def __init__(self, graph: fx.Graph) -> None:
        self._graph = graph
        _follow_aliases(graph)
        self._calls: dict[fx.Node, Call] = {}  # nodes whose results may be private images
        self._read = {node: calls.read(node) for node in graph.nodes}
        for node, call in self._read.items():
            is_fed = any(each in self._calls for each in node.all_input_nodes)
            if call and (is_fed or call.kind is Kind.CONVOLUTION):
                self._calls[node] = call

    def _next_step(self, chain: list[fx.Node], taken: set[fx.Node]) -> fx.Node | None:
        last = chain[-1]
        user = next(iter(last.users)) if len(last.users) == 1 else None
        call = self._calls.get(user) if user and user not in taken else None
        if not (user and call and _can_follow(call, [self._calls[each] for each in chain])):
            return None
        is_either = call.kind is Kind.ADD and not call.in_place
        uses: list[fx.Node] = []
        fx.map_arg((user.args, user.kwargs), uses.append)
        if uses.count(last) != 1 or not (user.args[0] is last or is_either):
            return None
        between = last.next
        while between is not user and _is_harmless(between, self._read.get(between)):
            between = between.next
        return user if between is user else None

    def _chains(self) -> list[list[fx.Node]]:
        found: list[list[fx.Node]] = []
        taken: set[fx.Node] = set()
        for node, call in self._calls.items():
            if node not in taken and call.kind in (Kind.CONVOLUTION, Kind.NORM):
                chain = [node]
                while step := self._next_step(chain, taken):
                    chain.append(step)
                taken.update(chain)
                found.append(chain)
        return found

    def _expose(self, node: fx.Node) -> None:
        """Convert a node's result to stock's layout if any of its users is not supported.

        All users then get the converted tensor, since the unsupported one may keep it or change it.
        """
        if all(user in self._calls or _reads_sizes(user) for user in node.users):
            return
        users = list(node.users)
        with self._graph.inserting_after(node):
            stocks = self._graph.call_function(exposed, (node,))
        for user in users:
            user.replace_input_with(node, stocks)

    def _replace(self, node: fx.Node, function: Any, *args: Any) -> None:
        node.op, node.target, node.args, node.kwargs = "call_function", function, args, {}

    def _fuse(self, chain: list[fx.Node]) -> None:
        """Replace a chain's nodes with one node, at the position of the last.

        Among its operands, None marks the previous step's result.
        """
        operands = []
        for before, node in zip([None, *chain], chain, strict=False):
            details = calls.read(node).details  # type: ignore[union-attr]
            given = (node.args, node.kwargs, details)
            operands.append(fx.map_arg(given, lambda each, b=before: None if each is b else each))  # type: ignore[misc]
        self._replace(chain[-1], chains.runner([self._calls[each] for each in chain]), *operands)
        for node in reversed(chain[:-1]):
            self._graph.erase_node(node)

    def rewrite(self) -> int:
        found = self._chains()
        for node in self._calls:
            self._expose(node)
        chained = {node for chain in found for node in chain}
        for node, call in self._calls.items():
            if node not in chained:
                self._replace(node, _applying(call), node.args, node.kwargs)
        for chain in found:
            self._fuse(chain)
        return len(found)


def _applying(call: Call) -> Any:
    function, in_place = call.function, call.in_place

    def on_any_layout(args: Any, kwargs: dict[str, Any]) -> Any:
        return apply(function, in_place, args, kwargs)

    return on_any_layout


def rewrite(module: fx.GraphModule, takes_dense_layers: bool = False) -> int:
    """Rewrite a graph in place, and return how many chains of fusable steps it has.

    ``takes_dense_layers`` is for a graph that runs without the operator tier.
    """
    count = _Rewriter(module.graph).rewrite()
    for node in module.graph.nodes if takes_dense_layers else ():
        if node.op == "call_function" and node.target is functional.linear:
            node.target = dense.linear
    module.recompile()
    return count
