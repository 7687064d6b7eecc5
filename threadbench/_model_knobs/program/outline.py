"""What a module is made of, as far as that decides where a router is worth its cost and safe."""

from __future__ import annotations

import sys
import weakref
from typing import NamedTuple

import torch
from torch import nn

# Under any router the first two leave their fast path, which also treats padding in its own way.
# The others talk to other processes or threads around their model.
_NO_ROUTER_AROUND = (
    nn.MultiheadAttention,
    nn.TransformerEncoderLayer,
    nn.parallel.DistributedDataParallel,
    nn.DataParallel,
)
_LOOK_UP = (nn.Embedding, nn.EmbeddingBag, nn.RNNBase)


class _Place(NamedTuple):
    """Where a weight is. torch refuses to swap a tensor to which there is a weak reference."""

    layer: weakref.ref[nn.Module]
    name: str

    def tensor(self) -> torch.Tensor | None:
        return getattr(self.layer(), self.name, None)


class Outline(NamedTuple):
    """The facts about one module and all that is under it."""

    weight: _Place | None  # any one of them
    is_compiled: bool = False  # by the program itself
    has_images: bool = False
    is_dense: bool = False  # it has a matrix of its own

    @property
    def is_on_cpu(self) -> bool:
        weight = self.weight.tensor() if self.weight else None
        return weight is not None and weight.is_cpu


def _is_compiled(module: nn.Module) -> bool:
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    kinds = (torch.jit.ScriptModule, torch.fx.GraphModule, getattr(dynamo, "OptimizedModule", ()))
    return (
        isinstance(module, kinds)
        or module._compiled_call_impl is not None
        or hasattr(vars(module).get("forward"), "_torchdynamo_orig_callable")
    )


def _surveyed(module: nn.Module) -> Outline:
    places = (
        _Place(weakref.ref(layer), name)
        for layer in module.modules()
        for name, _ in layer.named_parameters(recurse=False)
    )
    if (weight := next(places, None)) is None:
        return Outline(None)
    if _is_compiled(module):
        return Outline(weight, is_compiled=True)
    if any(isinstance(each, _NO_ROUTER_AROUND) or _is_compiled(each) for each in module.modules()):
        return Outline(weight)
    has_matrix = any(each.dim() == 2 for each in module.parameters(recurse=False))
    return Outline(
        weight,
        has_images=any(each.dim() > 3 for each in module.parameters()),
        is_dense=isinstance(module, nn.Linear) or (has_matrix and not isinstance(module, _LOOK_UP)),
    )


_known: dict[int, tuple[weakref.ref[nn.Module], Outline]] = {}  # nothing is put on a module itself


def outline(module: nn.Module) -> Outline:
    key = id(module)
    if key in _known:
        known = _known[key][1]
        if known.weight is None or known.weight.tensor() is not None:
            return known
    if any(map(nn.parameter.is_lazy, module.parameters())):
        return Outline(None)
    found = _surveyed(module)
    _known[key] = weakref.ref(module, lambda _: _known.pop(key, None)), found
    return found
