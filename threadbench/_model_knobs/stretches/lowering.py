"""Compiling a stretch's graph nodes to a program of C kernels, for inputs like this call's."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from ...kernels._native import jobs
from ..operators.tensors import is_ordinary
from . import arithmetic, composites, fusion, images, products, program, views
from .recording import Choices, Recording
from .sizes import Size, Source, Symbol
from .strides import Layout, count_of, is_dense, same_strides
from .values import Buffer, CannotLower, Input, Value, require

PRODUCTS = products.LOWERINGS | composites.LOWERINGS
HEAVY = PRODUCTS | images.LOWERINGS
LOWERINGS = views.LOWERINGS | arithmetic.LOWERINGS | HEAVY


class Refused(Exception):
    """Raised when ``node`` cannot be lowered and must run as stock.

    If ``node`` is None, that applies to the whole stretch.
    """

    def __init__(self, node: fx.Node | None) -> None:
        self.node = node


class Program(NamedTuple):
    """A stretch, lowered for one kind of input.

    ``run`` takes the inputs and returns the outputs, or None if the inputs fail its guards.
    """

    run: Callable[[Sequence[Any]], Sequence[Any] | None]
    reached: list[tuple[str, int]]  # each knob, with the number of an input that it acts on


def function_of(node: fx.Node) -> Any:
    if node.op == "call_method":
        return getattr(Tensor, str(node.target), None)
    return node.target if node.op == "call_function" else None


def arguments_of(node: fx.Node, known: dict[fx.Node, Any]) -> Any:
    """A node's positional and named arguments, with each node among them replaced by its value."""
    return fx.map_arg((node.args, node.kwargs), known.__getitem__)


def _leaves(given: Any) -> Iterator[Any]:
    if isinstance(given, tuple | list):
        for each in given:
            yield from _leaves(each)
    else:
        yield given


class _Lowering:
    """Turns one stretch's inputs and nodes into values, and its results into Python source."""

    def __init__(self, choices: Choices) -> None:
        self.source = Source()
        self.recording = Recording(choices)
        self.outputs: list[Buffer] = []
        self._symbols: dict[int, Symbol] = {}
        self._names: dict[Value, str] = {}  # each tensor's variable in the source

    def _size(self, code: str, value: int) -> Size:
        """Return the symbol for an input's size or stride.

        The values 0 and 1 stay constants. Numbers that are equal in this call share a symbol, and a
        guard checks that they stay equal.
        """
        if value in (0, 1):
            return value
        if value not in self._symbols:
            self._symbols[value] = symbol = self.source.symbol(code, value)
            require(symbol != 0 and symbol != 1)
        return self._symbols[value]

    def _tensor(self, number: int, tensor: Tensor, is_fixed: bool) -> Value | None:
        name, source = f"i{number}", self.source
        is_usable = is_ordinary(tensor) and tensor.dtype in jobs.TYPES and tensor.numel() > 0
        if not is_usable:
            return None
        sizes, strides = tuple(tensor.shape), tensor.stride()
        if is_fixed:  # Dynamo may skip its guard on a parameter, whose ``data`` can be replaced
            facts = source.constant((tensor.dtype, tensor.shape, strides, True))
            source.guard(f"({name}.dtype, {name}.shape, {name}.stride(), {name}.is_cpu) == {facts}")
        else:
            ordinary, dtype = source.constant(is_ordinary), source.constant(tensor.dtype)
            source.guard(f"{ordinary}({name}) and {name}.dtype is {dtype}")
            source.lines.append(f"sizes, strides = {name}.shape, {name}.stride()")
            source.lines.append(f"if len(sizes) != {len(sizes)}: return None")
            if not isinstance(tensor, torch.nn.Parameter):
                sizes = tuple(self._size(f"{name}.shape[{a}]", n) for a, n in enumerate(sizes))
                strides = tuple(self._size(f"{name}.stride({a})", n) for a, n in enumerate(strides))
            source.lines.append(f"if sizes != {sizes} or strides != {strides}: return None")
        buffer = Buffer(count_of(sizes), tensor.dtype, name, number, is_early=True)
        value = Input(buffer, sizes, Layout(strides), Layout(strides))
        self._names[value] = name
        return value

    def input(self, number: int, given: Any, is_fixed: bool) -> Any:
        """Add the guards for one input, and return the value that stands for it.

        ``is_fixed`` says that a tensor is a plain one whose sizes are not expected to change.
        """
        name = f"i{number}"
        if is_ordinary(given) and given.shape == (0,):
            dtype = self.source.constant(given.dtype)
            self.source.guard(f"{name}.shape == (0,) and {name}.dtype is {dtype}")
            return views.EmptyVector(given.dtype)
        if isinstance(given, Tensor):
            return self._tensor(number, given, is_fixed) or CannotLower
        if type(given) is int:
            self.source.guard(f"type({name}) is int")
            size = self._size(name, given)
            self.source.guard(f"{name} == {size}")
            return size
        if not all(each is None or type(each) in (int, float, bool) for each in _leaves(given)):
            return CannotLower
        own = self.source.constant(copy.deepcopy(given))
        self.source.guard(f"type({name}) is type({own}) and {name} == {own}")
        return views.ShapeOf(given) if type(given) is torch.Size else given

    def node(self, node: fx.Node, known: dict[fx.Node, Any]) -> Any:
        """Lower one node and return its result.

        ``known`` holds the values that are still needed.
        """
        require(all(known[each] is not CannotLower for each in node.all_input_nodes))
        function = function_of(node)
        args, kwargs = arguments_of(node, known)
        is_empty = any(type(known[each]) is views.EmptyVector for each in node.all_input_nodes)
        require(not is_empty or LOWERINGS[function] is views.cat)
        result = LOWERINGS[function](self.recording, *args, **kwargs)
        if not arithmetic.works_in_place(function, args, kwargs):
            return result
        # The tensor's name now stands for the result. That will do if nothing else can see it.
        old = args[0]
        require(isinstance(old, Value) and not old.root.is_input)
        require(result.sizes == old.sizes and result.dtype is old.dtype)
        require(is_dense(old.sizes, old.stock.strides))
        aliases = (x for v in known.values() if v is not old for x in _leaves(v))
        require(not any(isinstance(each, Value) and each.root is old.root for each in aliases))
        result = result.as_new(old.stock.strides)
        known.update({name: result for name, value in known.items() if value is old})
        return result

    def _allocated(self, root: Value) -> str:
        """Add a line that allocates an output with stock's strides, and return its variable.

        Where possible, the value is computed directly into that tensor.
        """
        buffer, name = root.buffer, f"o{len(self.outputs)}"
        is_all = root.layout.offset == 0 and count_of(root.sizes) == buffer.count
        if buffer.tensor or not (
            is_all and same_strides(root.sizes, root.strides, root.stock.strides)
        ):
            buffer = Buffer(count_of(root.sizes), root.dtype)
            self.recording.copy_into(Value(buffer, root.sizes, root.stock, root.stock), root)
        require(root.dtype in jobs.FLOATS)
        buffer.tensor = name
        self.outputs.append(buffer)
        empty, dtype = self.source.constant(torch.empty_strided), self.source.constant(root.dtype)
        options = f"dtype={dtype}, device='cpu'"
        self.source.lines.append(f"{name} = {empty}({root.sizes}, {root.stock.strides}, {options})")
        return name

    def output(self, given: Any) -> str:
        """Return the source of an expression that gives a result as stock would have it."""
        if isinstance(given, tuple | list):
            kind = torch.Size if type(given) is views.ShapeOf else tuple
            return f"{self.source.constant(kind)}([{', '.join(map(self.output, given))}])"
        if not isinstance(given, Value):
            return repr(given) if type(given) is Symbol else self.source.constant(given)
        if given not in self._names and given.base is None:
            self._names[given] = self._allocated(given)
        elif given not in self._names:
            base, (strides, offset) = self.output(given.base), given.stock
            view = (
                f"{base}.as_strided({given.sizes}, {strides}, {base}.storage_offset() + {offset})"
            )
            self._names[given] = f"w{len(self._names)}"
            self.source.lines.append(f"{self._names[given]} = {view}")
        return self._names[given]


def lowered(
    nodes: Sequence[fx.Node],
    inputs: dict[fx.Node, Any],
    fixed: Collection[fx.Node],
    outputs: Sequence[fx.Node],
    choices: Choices,
) -> Program:
    """Lower a stretch's nodes to a ``Program`` for inputs like these.

    Raises ``Refused`` if that is not possible, before anything has been computed or changed.
    """
    lowering = _Lowering(choices)
    names = "".join(f"i{number}, " for number in range(len(inputs)))
    lowering.source.lines.append(f"({names}) = inputs")
    given = {
        node: lowering.input(number, value, node in fixed)
        for number, (node, value) in enumerate(inputs.items())
    }
    last_use = {used: node for node in nodes for used in node.all_input_nodes}
    known: dict[fx.Node, Any] = {}
    for node in nodes:
        known |= {each: given[each] for each in node.all_input_nodes if each in given}
        try:
            known[node] = lowering.node(node, known)
        except (CannotLower, TypeError, AttributeError) as error:  # or arguments of other kinds
            raise Refused(node) from error
        for used in (*node.all_input_nodes, node):
            if used not in outputs and (used in given or last_use.get(used, node) is node):
                del known[used]
    try:
        results = [lowering.output(known[node]) for node in outputs]
        program.write(lowering.source, fusion.fused(lowering.recording, lowering.outputs))
    except CannotLower as error:
        raise Refused(None) from error
    lowering.source.lines.append(f"return [{', '.join(results)}]")
    reached = lowering.recording.reached
    numbers = [(knob, x.buffer.input) for knob, x in reached if x.buffer.input is not None]
    return Program(lowering.source.function("inputs"), numbers)
