"""Checking the knobs by repeating a real call, as stock and under them, without side effects.

Both runs are in one process and draw the same random numbers, so the program needs no seed. Each
output and each parameter's gradient is judged separately. Its tolerance is a few times the change
in that tensor when stock's weights are disturbed as if rounded to fewer bits.
"""

from __future__ import annotations

import contextlib
import copy
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..kernels._torch_private import tensor_tables, tree_leaves, tree_map
from . import hook, state
from .knobs import ModelKnobs

_PLAINLY_ROUNDING = 1e-5  # a smaller relative error needs no closer look
# Winograd's largest tile loses about 7 bits. A ReLU whose input is within that of zero may flip,
# and change a whole term of a gradient, so stock must be disturbed by more for it to show the same.
_DISTURBANCE = 2**-13
_DISTURBANCE_OF_BF16 = 2**-8
_MARGIN = 3.0
_DISTURBED_RUNS = 3  # at the most: the flips are few, and one run may have none
_SHARE_OF_LAYER = 1e-4  # a gradient that is this much smaller than its layer's others is only noise
_WHOLLY_WRONG = 1e9  # stands for any error that is not a number


class Errors(NamedTuple):
    """The worst relative errors of a replay: the difference's norm over the norm of stock's."""

    outputs: float
    gradients: float | None
    mismatch: str | None = None  # about a tensor that differs by more than rounding explains


def _copied(value: Any) -> Any:
    """Return a deep copy of a value, since a call may change its arguments, such as a KV cache."""
    if isinstance(value, Tensor):
        return value.detach().clone().requires_grad_(value.requires_grad)
    return copy.deepcopy(value)


def _as_argument(value: Any) -> Any:
    own = _copied(value)
    return own.clone() if isinstance(own, Tensor) and own.requires_grad else own  # not a leaf


def _numbers(output: Any) -> list[Tensor]:
    """Return the dense tensors in a model's output.

    They include the attributes of objects that torch does not flatten, such as a distribution.
    """
    leaves = [
        each
        for leaf in tree_leaves(output)
        for each in (
            [leaf] if isinstance(leaf, Tensor) else tree_leaves(getattr(leaf, "__dict__", ()))
        )
    ]
    tensors = (each for each in leaves if isinstance(each, Tensor))
    return [each for each in tensors if each.layout is torch.strided and not each.is_nested]


@contextlib.contextmanager
def _without_trace(module: nn.Module, disturbance: float, seed: int) -> Iterator[None]:
    """Give a module temporary tensors, and afterwards restore all that a call may change.

    ``disturbance`` is the relative size of the random noise that is added to the weights.
    """
    generator = torch.Generator().manual_seed(seed)
    stand_ins: dict[int, Tensor] = {}

    def stand_in(weight: Tensor) -> Tensor:
        values = weight.detach()
        if disturbance and values.is_floating_point():
            noise = torch.rand(values.shape, generator=generator, device="cpu").sub_(0.5)
            size = 2 * max(disturbance, torch.finfo(values.dtype).eps)
            values = values + values * noise.mul_(size).to(values)
        return nn.Parameter(values, weight.requires_grad)  # so none of the real one's hooks runs

    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy.random"):
            stack.callback(numpy.set_state, numpy.get_state())
        for layer in module.modules():
            weights, buffers = tensor_tables(layer)
            for names in (vars(layer), weights, buffers):
                if isinstance(names, dict):  # TorchScript has its own kind
                    stack.callback(names.update, dict(names))
                    stack.callback(names.clear)
            if isinstance(weights, dict):
                with torch.inference_mode(False):
                    for name, weight in ((k, v) for k, v in weights.items() if v is not None):
                        if id(weight) not in stand_ins:
                            stand_ins[id(weight)] = stand_in(weight)
                        weights[name] = stand_ins[id(weight)]
                    buffers.update({name: _copied(each) for name, each in buffers.items()})
        yield


def _length(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor))


def _distance(found: Tensor | None, stock: Tensor) -> float:
    """Return the norm of the difference.

    It is huge if infinities or NaNs are in different places.
    """
    if found is None or found.shape != stock.shape:
        return _WHOLLY_WRONG * (1 + _length(stock.nan_to_num(0, 0, 0)))
    is_alike = (found == stock) | found.isnan() & stock.isnan()
    distance = _length((found - stock).masked_fill(is_alike, 0))
    return distance if distance < torch.inf else _distance(None, stock)


class _Answer(NamedTuple):
    """The outputs and the parameter gradients of one call, by name."""

    outputs: dict[str, Tensor]
    gradients: dict[str, Tensor]

    def sizes(self) -> dict[str, float]:
        """Return the scale of each tensor's error, which is usually its norm.

        A gradient that is only noise takes the scale of its layer's other gradients.
        """
        tensors = self.outputs | self.gradients
        lengths = {name: _length(each.nan_to_num(0, 0, 0)) for name, each in tensors.items()}
        typical: dict[str, float] = {}
        for name, each in self.gradients.items():
            layer = name.rpartition(".")[0]
            typical[layer] = max(typical.get(layer, 0), lengths[name] / max(1, each.numel()) ** 0.5)
        for name, each in self.gradients.items():
            noise = _SHARE_OF_LAYER * typical[name.rpartition(".")[0]] * each.numel() ** 0.5
            if lengths[name] < noise:  # for example, a bias before a batch norm
                lengths[name] = noise / _SHARE_OF_LAYER
        return {name: max(length, 1e-30) for name, length in lengths.items()}

    def errors(self, found: _Answer) -> dict[str, float]:
        theirs, sizes = found.outputs | found.gradients, self.sizes()
        tensors = (self.outputs | self.gradients).items()
        return {
            name: min(_WHOLLY_WRONG, _distance(theirs.get(name), own) / sizes[name])
            for name, own in tensors
        }


class Replay:
    """One call of a model, recorded just before the program makes it so that it can be repeated.

    In training, ``watch`` notes the gradients that the program's own backward pass sends into the
    outputs. Without them, a fixed random mixture of the outputs is differentiated.
    """

    def __init__(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        self._module = module
        self._is_training = torch.is_grad_enabled()
        self._is_inference = torch.is_inference_mode_enabled()
        self._modes = [(layer, layer.training) for layer in module.modules()]
        self.gradients: dict[int, Tensor] = {}  # by the number of the output
        try:
            self._arguments = tree_map(_copied, (args, kwargs))
        except Exception:  # noqa: BLE001  (anything may refuse to be copied)
            self._arguments = None

    def watch(self, output: Any) -> bool:
        """Hook the outputs to record their gradients. Return whether a backward pass can follow."""

        def noting(number: int) -> Any:
            return lambda gradient: self._note(number, gradient)

        roots = [(at, each) for at, each in enumerate(_numbers(output)) if each.grad_fn]
        for number, root in roots:
            root.register_hook(noting(number))
        return bool(roots)

    def _note(self, number: int, gradient: Tensor | None) -> None:
        if gradient is not None:
            self.gradients[number] = gradient.detach().clone()

    def _backward(self, outputs: Sequence[Tensor]) -> dict[str, Tensor]:
        generator = torch.Generator().manual_seed(0)
        roots, sent = [], []
        for number, output in enumerate(outputs):
            gradient = self.gradients.get(number)
            if output.requires_grad and (gradient is not None or not self.gradients):
                if gradient is None or gradient.shape != output.shape:
                    gradient = torch.randn(output.shape, generator=generator, device="cpu").to(
                        output
                    )
                roots.append(output)
                sent.append(gradient)
        torch.autograd.backward(roots, sent)
        named = self._module.named_parameters()
        return {name: each.grad.to_dense().float() for name, each in named if each.grad is not None}

    def _answer(self, knobs: ModelKnobs | None, disturbance: float = 0, seed: int = 0) -> _Answer:
        with (
            _without_trace(self._module, disturbance, seed),
            torch.inference_mode(self._is_inference),
            torch.set_grad_enabled(self._is_training),
            state.using(knobs),
        ):
            for layer, is_training in self._modes:
                layer.training = is_training
            outputs = _numbers(hook.run(self._module, *tree_map(_as_argument, self._arguments)))
            gradients = self._backward(outputs)
        numbers = (
            each.detach() if each.is_complex() else each.detach().float() for each in outputs
        )
        return _Answer({f"output {at}": each for at, each in enumerate(numbers, 1)}, gradients)

    def errors(self, knobs: ModelKnobs) -> Errors | None:
        """Repeat the call as stock and under the knobs, and return the errors between the two.

        Return None if the call cannot be repeated, or if stock gives a different result each time.
        """
        try:
            stock = self._answer(None)
        except Exception:  # noqa: BLE001  (the program's own code may raise anything)
            return None
        if not stock.outputs:
            return None
        with knobs.uncounted():  # or each stand-in would count as another layer
            errors = stock.errors(self._answer(knobs))
        has_precision = bool(knobs.values.get("precision"))
        # What precision may do to the outputs is for the user to say.
        judged = stock.gradients if has_precision else errors
        suspects = {name: errors[name] for name in judged if errors[name] > _PLAINLY_ROUNDING}
        worst_output = max(errors[name] for name in stock.outputs)
        if worst_output > _DISTURBANCE:
            again = stock.errors(self._answer(None))
            if max(again[name] for name in stock.outputs) > worst_output / 4:
                return None
        allowed = dict.fromkeys(suspects, _PLAINLY_ROUNDING)
        for seed in range(_DISTURBED_RUNS):
            if suspects:
                disturbance = _DISTURBANCE_OF_BF16 if has_precision else _DISTURBANCE
                noise = stock.errors(self._answer(None, disturbance, seed))
                allowed = {
                    k: max(allowed[k], _MARGIN * max(noise[k], disturbance)) for k in suspects
                }
                suspects = {
                    name: error for name, error in suspects.items() if error > allowed[name]
                }
        mismatch = None
        if suspects:
            name = max(suspects, key=suspects.__getitem__)
            what = f"the gradient of {name}" if name in stock.gradients else f"its {name}"
            mismatch = (
                f"{what} differs from stock's by {suspects[name]:.2g},"
                f" where rounding explains {allowed[name]:.2g}"
            )
        gradients = max((errors[name] for name in stock.gradients), default=None)
        return Errors(worst_output, gradients, mismatch)
