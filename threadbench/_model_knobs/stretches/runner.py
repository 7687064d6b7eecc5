"""Running a graph as its stretches and the nodes between them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, fx

from ...kernels import _torch_private as private
from ..knobs import ModelKnobs
from ..operators.tensors import needs_gradient
from . import partition
from .lowering import Program, Refused, arguments_of, lowered
from .recording import Choices

_MOST_PROGRAMS = 32  # per stretch. Each serves all the sizes that lead to the same choices
seconds_lowering = 0.0  # the time that this process has spent lowering
Known = dict[fx.Node, Any]


def _is_fixed(node: fx.Node) -> bool:
    """Whether Dynamo has traced the graph for just one size of this input."""
    example = node.meta.get("example_value") if node.op == "placeholder" else None
    if not isinstance(example, Tensor):
        return False
    return all(type(each) is int for each in (*example.shape, *example.stride()))


def _run_node(node: fx.Node, known: Known) -> None:
    args, kwargs = arguments_of(node, known)
    if node.op == "call_function":
        known[node] = node.target(*args, **kwargs)  # type: ignore[operator]
    elif node.op == "call_method":
        known[node] = getattr(args[0], str(node.target))(*args[1:], **kwargs)
    else:
        found = operator.attrgetter(str(node.target))(node.graph.owning_module)
        known[node] = found if node.op == "get_attr" else found(*args, **kwargs)


class GraphStretch:
    """A run of a graph's nodes that is one compiled call, with the programs lowered from it."""

    def __init__(self, nodes: list[fx.Node]) -> None:
        inside = set(nodes)
        self.nodes = nodes
        self.all_input_nodes = list(
            dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside)
        )
        self._outputs = [node for node in nodes if not inside.issuperset(node.users)]
        self._programs: list[Program] = []  # replaced whole, so threads need no lock

    def _count(self, program: Program, inputs: Sequence[Any], knobs: ModelKnobs) -> None:
        """Add a program's layers to the knobs' coverage, once for each model that runs it."""
        if program.reached and knobs.is_new(self, inputs[program.reached[0][1]]):
            knobs.note_compiled((knob, inputs[number]) for knob, number in program.reached)

    def _lowered(self, inputs: Sequence[Any], choices: Choices) -> Program:
        global seconds_lowering
        started, given = perf_counter(), dict(zip(self.all_input_nodes, inputs, strict=True))
        try:
            return lowered(self.nodes, given, set(filter(_is_fixed, given)), self._outputs, choices)
        finally:
            seconds_lowering += perf_counter() - started

    def run(self, known: Known, knobs: ModelKnobs, choices: Choices) -> None:
        """Run the stretch, lowering it first if no program fits, and add its results to ``known``.

        Raises ``Refused``, with nothing run, if it cannot be lowered.
        """
        inputs = [known[node] for node in self.all_input_nodes]
        for program in self._programs:
            if (results := program.run(inputs)) is not None:
                break
        else:
            program = self._lowered(inputs, choices)
            if (results := program.run(inputs)) is None:
                raise Refused(None)
        if not self._programs or program is not self._programs[0]:
            others = [each for each in self._programs if each is not program]
            self._programs = [program, *others[: _MOST_PROGRAMS - 1]]
        self._count(program, inputs, knobs)
        known.update(zip(self._outputs, results, strict=True))

    def without(self, refused: fx.Node | None) -> list[Part]:
        if refused is None:
            return list(self.nodes)
        at = self.nodes.index(refused)
        before, after = (
            partition.parts_of(self.nodes[:at]),
            partition.parts_of(self.nodes[at + 1 :]),
        )
        return _as_parts([*before, refused, *after])


Part = fx.Node | GraphStretch


def _as_parts(parts: Iterable[fx.Node | list[fx.Node]]) -> list[Part]:
    return [GraphStretch(each) if isinstance(each, list) else each for each in parts]


def _may_fuse(stretch: GraphStretch, known: Known) -> bool:
    """Return whether a stretch may run compiled: it needs no gradient, and nothing observes it.

    A graph may turn gradients or autocast on for only some of its nodes.
    """
    if any_needs_gradient(known[x] for x in stretch.all_input_nodes):
        return False
    return private.is_unobserved()


def any_needs_gradient(inputs: Iterable[Any]) -> bool:
    """Return whether any tensor in the inputs, which may be nested, needs a gradient.

    The inputs are not examined when gradients are off.
    """
    leaves = private.tree_leaves(list(inputs)) if torch.is_grad_enabled() else ()
    return needs_gradient(*(each for each in leaves if isinstance(each, Tensor)))


class GraphRunner:
    """A callable that runs one graph as compiled stretches and the single nodes between them.

    ``choices`` says which convolutions and matrix products the stretches may run.
    """

    def __init__(self, graph: fx.Graph, choices: Choices) -> None:
        self._choices = choices
        self._placeholders = [node for node in graph.nodes if node.op == "placeholder"]
        self._output = next(node for node in graph.nodes if node.op == "output")
        self._plan = self._with_last_uses(_as_parts(partition.partition(graph, choices)))

    def _with_last_uses(self, parts: list[Part]) -> list[tuple[Part, list[fx.Node]]]:
        """Pair each part with the results that can be freed once it has run."""
        seen, found = {*self._output.all_input_nodes, *self._placeholders}, []
        for part in reversed(parts):
            found.append((part, [node for node in part.all_input_nodes if node not in seen]))
            seen.update(part.all_input_nodes)
        return found[::-1]

    def __call__(self, knobs: ModelKnobs, args: Sequence[Any]) -> Any:
        known: Known = dict(zip(self._placeholders, args, strict=True))
        plan, at = self._plan, 0
        while at < len(plan):
            part, spent = plan[at]
            if not isinstance(part, GraphStretch):
                _run_node(part, known)
            elif _may_fuse(part, known):
                try:
                    part.run(known, knobs, self._choices)
                except Refused as refusal:
                    parts = [each for each, _ in plan]
                    parts[at : at + 1] = part.without(refusal.node)
                    plan = self._plan = self._with_last_uses(parts)
                    continue
            else:
                for node in part.nodes:
                    _run_node(node, known)
            for node in spent:
                del known[node]
            at += 1
        return fx.map_arg(self._output.args[0], known.__getitem__)
