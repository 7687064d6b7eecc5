"""A Model's forward and backward passes under the workload knobs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from threadbench._errors import InputError
from threadbench._model_knobs import router
from threadbench._model_knobs.eligibility import is_float32, is_unobserved
from threadbench._runtimes.observe import reading
from threadbench._runtimes.parallel import Allowance, fan_out
from threadbench._settings.knobs import POOL_KNOBS
from threadbench._settings.settings import Settings
from threadbench._workloads.model import Model
from threadbench.kernels._native import library, pixels

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def batch_size(model: Model) -> int:
    return next((len(tensor) for tensor in tensors(model.inputs) if tensor.dim()), 1)


def call(module: torch.nn.Module, inputs: Any) -> Any:
    if isinstance(inputs, dict):
        return module(**inputs)
    return module(*inputs) if isinstance(inputs, tuple) else module(inputs)


def why_not_split(model: Model, training: bool) -> str | None:
    if not model.independent_samples:
        return "the Model does not say independent_samples=True"
    for layer in model.module.modules():
        is_norm = isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)
        if is_norm and ((training and layer.training) or layer.running_mean is None):
            return "its batch norm mixes the samples"
    return None


@contextlib.contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in module.modules()]
    if not any(training for _, training in modes):
        yield
        return
    module.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training


def _laid_out(tensor: Tensor, name: str) -> Tensor:
    if tensor.dim() not in _CHANNELS_LAST:
        return tensor
    layout = _CHANNELS_LAST[tensor.dim()] if name == "channels_last" else torch.contiguous_format
    return tensor.contiguous(memory_format=layout)


def _can_be_interleaved(tensor: Tensor) -> bool:
    """By the compiled kernel, which is several times quicker than torch's copy."""
    is_data = is_float32(tensor) and not tensor.requires_grad
    return is_data and tensor.dim() == 4 and library.is_available() and is_unobserved()


def lay_out(module: torch.nn.Module, name: str) -> None:
    for layer in module.modules():
        for tensor in chain(layer._parameters.values(), layer._buffers.values()):
            if tensor is not None and _laid_out(tensor, name) is not tensor:
                tensor.data = _laid_out(tensor.data, name)


def _even_slices(whole: slice, parts: int) -> list[slice]:
    length = whole.stop - whole.start
    edges = [whole.start + length * part // parts for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges) if stop > start]


def _joined(outputs: list[Any]) -> Any:
    def join(*parts: Any) -> Any:
        return torch.cat(parts) if isinstance(parts[0], Tensor) else parts[0]

    return outputs[0] if len(outputs) == 1 else tree_map(join, *outputs)


class Passes:
    """Runs a batch as a series of micro-batches, each split among the workers."""

    def __init__(self, model: Model, settings: Settings, training: bool) -> None:
        self.model, self.settings = model, settings
        self.batch = batch_size(model)
        self.backward_seconds = 0.0
        self.wait: Callable[[], object] = lambda: None  # for a device to finish its queue
        self.tally = router.Tally()
        micro = _even_slices(
            slice(0, self.batch), -(-self.batch // (settings.micro_batch or 2**62))
        )
        self._rounds = [_even_slices(each, settings.workers or 1) for each in micro]
        self._split = sum(map(len, self._rounds)) > 1
        if self._split and (reason := why_not_split(model, training)):
            raise InputError(f"the batch cannot be split, because {reason}")
        if training and model.loss is None:
            raise InputError("the Model has no loss, so it has no backward pass")
        if settings.memory_format:
            lay_out(model.module, settings.memory_format)

    def _map(self, function: Callable[[Any], Any], parts: list[Any]) -> list[Any]:
        if len(parts) == 1:
            return [function(parts[0])]
        # A thread count that is set is each worker's. Otherwise the workers share torch's.
        each = self.settings.intra_op or max(1, torch.get_num_threads() // len(parts))
        counts = {knob: getattr(self.settings, knob) or each for knob in POOL_KNOBS}
        return fan_out(function, parts, len(parts), Allowance(counts, each))

    def output(self, part: slice) -> Any:
        def prepare(tensor: Tensor) -> Tensor:
            if self._split and tensor.dim() and len(tensor) == self.batch:
                tensor = tensor[part]
            layout = self.settings.memory_format
            if layout == "channels_last" and _can_be_interleaved(tensor):
                return pixels.channels_last(tensor)
            return _laid_out(tensor, layout) if layout else tensor

        inputs = self.model.inputs
        if self._split or self.settings.memory_format:
            is_one = isinstance(inputs, Tensor)
            inputs = prepare(inputs) if is_one else tree_map_only(Tensor, prepare, inputs)
        if not router.has_work(self.settings):
            return call(self.model.module, inputs)
        with router.Router(self.settings, self.tally):
            return call(self.model.module, inputs)

    def _loss(self, output: Any, part: slice) -> Tensor:
        """A loss whose gradient is this part's share of the whole batch's.

        The part's output takes its place in one of full size, with constants for the other samples.
        That suits a mean as well as a sum, and a loss that holds the whole batch's labels.
        """

        def in_place(tensor: Tensor) -> Tensor:
            filler = tensor[:1].detach().expand(self.batch, *tensor.shape[1:])
            return torch.cat([filler[: part.start], tensor, filler[part.stop :]])

        assert self.model.loss is not None
        return self.model.loss(tree_map_only(Tensor, in_place, output) if self._split else output)

    def forward(self) -> Any:
        with torch.no_grad():
            return _joined([out for parts in self._rounds for out in self._map(self.output, parts)])

    def pack_weights(self) -> None:
        """Inference keeps packed weights from its second call on. A micro-batch is enough."""
        settings = self.settings
        if settings.conv == "winograd" or settings.linear == "onednn" or settings.fuse:
            with torch.no_grad():
                for _ in range(2):
                    self._map(self.output, self._rounds[0])

    def step(self) -> Tensor:
        def output_and_loss(part: slice) -> tuple[Any, Tensor]:
            output = self.output(part)
            loss = self._loss(output, part)
            return tree_map_only(Tensor, Tensor.detach, output) if self._split else None, loss

        outputs, self.backward_seconds = [], 0.0
        for parts in self._rounds:
            with torch.enable_grad():
                done = self._map(output_and_loss, parts)
            self.wait()
            started = perf_counter()
            self._map(Tensor.backward, [loss for _, loss in done])
            self.wait()
            self.backward_seconds += perf_counter() - started
            outputs += [output for output, _ in done]
        assert self.model.loss is not None
        return (self.model.loss(_joined(outputs)) if self._split else done[0][1]).detach()

    def observe(self) -> list[dict[str, Any]]:
        """The workload knobs as they took effect in the passes so far."""
        settings, found = self.settings, {}
        if settings.memory_format:
            images = [w for w in self.model.module.parameters() if w.dim() in _CHANNELS_LAST]
            held = all(_laid_out(weight, settings.memory_format) is weight for weight in images)
            found["memory_format"] = settings.memory_format if held else "mixed"
        found |= self.tally.read_back(settings)
        readings = [reading("model", knob, value) for knob, value in found.items()]
        if self.tally.engines:
            readings.append(reading("threadbench", "kernels", library.what_ran(self.tally.engines)))
        if settings.workers:
            readings.append(reading("model", "workers", max(map(len, self._rounds))))
        if settings.micro_batch:
            largest = max(parts[-1].stop - parts[0].start for parts in self._rounds)
            readings.append(reading("model", "micro_batch", largest))
        return readings
