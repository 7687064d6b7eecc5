"""Checking knobs on a real call: it is made as stock and under them, and leaves no trace.

Both are in one process and draw the same random numbers, so the program needs no seed.
"""

from __future__ import annotations

import contextlib
import copy
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

Run = Callable[[torch.nn.Module, Any, dict[str, Any]], Any]  # from a module, its args and kwargs

_NEARLY_ZERO = 1e-4  # a tensor of smaller values is judged as if they were this large
_ROUNDING = 1e-4
_WHOLLY_WRONG = 1e9  # stands for any error that is not a number


class Errors(NamedTuple):
    """Each is the length of the difference from stock, over the length of stock's."""

    outputs: float  # the worst of them
    gradients: float | None  # of all the weights together


class _Answer(NamedTuple):
    """What one call gave."""

    outputs: list[Tensor]
    gradients: list[Tensor] | None


def _copied(value: Any) -> Any:
    """A call may change what it is given, as it does a cache of keys and values."""
    return value.detach().clone() if isinstance(value, Tensor) else copy.deepcopy(value)


@contextlib.contextmanager
def _without_trace(module: torch.nn.Module) -> Iterator[None]:
    """Puts back the layers' attributes and buffers, and every random stream."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy.random"):
            stack.callback(numpy.set_state, numpy.get_state())
        for layer in module.modules():
            for names in (vars(layer), layer._buffers):
                if isinstance(names, dict):  # TorchScript has its own kind
                    stack.callback(names.update, dict(names))
                    stack.callback(names.clear)
            for name, buffer in list(layer._buffers.items()):
                layer._buffers[name] = None if buffer is None else _copied(buffer)
        yield


def _numbers(output: Any) -> list[Tensor]:
    """Also those in an object that torch does not look into, such as a distribution."""
    leaves = [
        each
        for leaf in tree_leaves(output)
        for each in (
            [leaf] if isinstance(leaf, Tensor) else tree_leaves(getattr(leaf, "__dict__", ()))
        )
    ]
    tensors = (each for each in leaves if isinstance(each, Tensor))
    return [each for each in tensors if each.layout is torch.strided and not each.is_nested]


def _gradients(module: torch.nn.Module, outputs: Sequence[Tensor]) -> list[Tensor] | None:
    """Those of a fixed random mixture of the outputs. No ``.grad`` is touched."""
    weights = [each for each in module.parameters() if each.requires_grad]
    roots = [each for each in outputs if each.requires_grad]
    if not (weights and roots):
        return None
    generator = torch.Generator().manual_seed(0)
    mixture = [
        torch.randn(each.shape, generator=generator, device="cpu").to(each) for each in roots
    ]
    try:
        gradients = torch.autograd.grad(roots, weights, mixture, allow_unused=True)
    except RuntimeError:  # reentrant checkpointing allows only ``backward``
        return None
    return [each.to_dense() for each in gradients if each is not None]


def _answer(module: torch.nn.Module, args: Any, kwargs: dict[str, Any], run: Run) -> _Answer:
    with _without_trace(module):
        outputs = _numbers(run(module, *tree_map(_copied, (args, kwargs))))
        gradients = _gradients(module, outputs)
    return _Answer([each.detach() for each in outputs], gradients)


def _distance(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    if [each.shape for each in found] != [each.shape for each in expected]:
        return _WHOLLY_WRONG
    difference = size = 0.0
    for mine, stock in zip(found, expected, strict=True):
        if not stock.is_floating_point():
            mine, stock = mine.abs().float(), stock.abs().float()
        if not stock.sum().isfinite():  # such as the logits of tokens that are masked
            is_alike = (mine == stock) & stock.isinf() | mine.isnan() & stock.isnan()
            mine, stock = mine.masked_fill(is_alike, 0), stock.masked_fill(is_alike, 0)
        difference += float(torch.linalg.vector_norm(mine - stock)) ** 2
        size += float(torch.linalg.vector_norm(stock)) ** 2
    least = _NEARLY_ZERO**2 * max(1, sum(each.numel() for each in expected))
    distance = float((difference / max(size, least)) ** 0.5)
    return distance if distance < _WHOLLY_WRONG else _WHOLLY_WRONG


def _errors(found: _Answer, expected: _Answer) -> Errors:
    if len(found.outputs) != len(expected.outputs):
        return Errors(_WHOLLY_WRONG, None)
    pairs = zip(found.outputs, expected.outputs, strict=True)
    outputs = max(_distance([mine], [stock]) for mine, stock in pairs if stock.is_floating_point())
    if expected.gradients is None:
        return Errors(outputs, None)
    return Errors(outputs, _distance(found.gradients or [], expected.gradients))


def errors(
    module: torch.nn.Module, args: Any, kwargs: dict[str, Any], stock: Run, tuned: Run
) -> Errors | None:
    """None if the call cannot be repeated, or if stock gives something else each time."""
    try:
        expected = _answer(module, args, kwargs, stock)
    except Exception:  # noqa: BLE001  (anything may refuse to be copied)
        return None
    if not any(each.is_floating_point() for each in expected.outputs):
        return None
    found = _errors(_answer(module, args, kwargs, tuned), expected)
    if found.outputs > _ROUNDING:
        with torch.no_grad() if expected.gradients is not None else contextlib.nullcontext():
            again = _answer(module, args, kwargs, stock)
        if _errors(again, expected._replace(gradients=None)).outputs > found.outputs / 4:
            return None
    return found
