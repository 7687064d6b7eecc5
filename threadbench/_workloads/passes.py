"""A Model's forward and backward passes under the workload knobs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from itertools import pairwise
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from threadbench._errors import InputError
from threadbench._model_knobs import engine
from threadbench._model_knobs.graphs import capture
from threadbench._model_knobs.knobs import ModelKnobs
from threadbench._model_knobs.replay import Errors, Replay
from threadbench._runtimes.reading import Reading
from threadbench._scopes.parallel import WorkerLimits, fan_out
from threadbench._settings.catalogue import MATH_KNOBS
from threadbench._settings.settings import Settings, values
from threadbench._workloads.model_parts import ModelParts
from threadbench.kernels._torch_private import tree_leaves, tree_map


def tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return tree_map(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, tree)


def batch_size(model: ModelParts) -> int:
    return next((len(tensor) for tensor in tensors(model.inputs) if tensor.dim()), 1)


def arguments(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, dict):
        return (), inputs
    return inputs if isinstance(inputs, tuple) else (inputs,), {}


def call(module: torch.nn.Module, inputs: Any) -> Any:
    args, kwargs = arguments(inputs)
    return module(*args, **kwargs)


def why_not_split(model: ModelParts, training: bool) -> str | None:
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


def _even_slices(whole: slice, parts: int) -> list[slice]:
    length = whole.stop - whole.start
    edges = [whole.start + length * part // parts for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges) if stop > start]


def _joined(outputs: list[Any]) -> Any:
    def join(*parts: Any) -> Any:
        return torch.cat(parts) if isinstance(parts[0], Tensor) else parts[0]

    return outputs[0] if len(outputs) == 1 else tree_map(join, *outputs)


class Passes:
    """Runs a model's batch as a series of micro-batches, each split among the workers.

    Call its methods inside ``engine.installed(passes.knobs)``.
    """

    def __init__(self, model: ModelParts, settings: Settings, training: bool) -> None:
        self.model = model
        self.settings = settings
        self.batch = batch_size(model)
        self.backward_seconds = 0.0
        self.wait: Callable[[], object] = lambda: None  # for a device to finish its queue
        self.knobs = ModelKnobs(values(settings), captures_at_once=True)
        micro = _even_slices(
            slice(0, self.batch), -(-self.batch // (settings.micro_batch or 2**62))
        )
        self._rounds = [_even_slices(each, settings.workers or 1) for each in micro]
        self._split = sum(map(len, self._rounds)) > 1
        if self._split and (reason := why_not_split(model, training)):
            raise InputError(f"the batch cannot be split, because {reason}")
        if training and model.loss is None:
            raise InputError("the Model has no loss, so it has no backward pass")

    def _map(self, function: Callable[[Any], Any], parts: list[Any]) -> list[Any]:
        def under_knobs(part: Any) -> Any:
            with engine.in_thread(self.knobs):
                return function(part)

        if len(parts) == 1:
            return [under_knobs(parts[0])]
        # A thread count that is set is each worker's. Otherwise the workers share torch's.
        each = self.settings.intra_op or max(1, torch.get_num_threads() // len(parts))
        counts = {knob: getattr(self.settings, knob) or each for knob in MATH_KNOBS}
        return fan_out(under_knobs, parts, len(parts), WorkerLimits(counts, each))

    def _cut(self, part: slice) -> Any:
        def cut(tensor: Tensor) -> Tensor:
            return tensor[part] if tensor.dim() and len(tensor) == self.batch else tensor

        inputs = self.model.inputs
        return map_tensors(cut, inputs) if self._split else inputs

    def output(self, part: slice) -> Any:
        return call(self.model.module, self._cut(part))

    def errors(self, training: bool) -> Errors | None:
        """Return how far the outputs and gradients are from stock's, on the batch's first part."""
        part = self._rounds[0][0]
        with torch.set_grad_enabled(training):
            replay = Replay(self.model.module, *arguments(self._cut(part)))
            if training and replay.watch(output := self.output(part)):
                self._loss(output, part).backward()
        return replay.errors(self.knobs)

    def _loss(self, output: Any, part: slice) -> Tensor:
        """Return a loss whose gradient is this part's share of the whole batch's gradient.

        The part's output is placed in an output of full size, with constants for the other samples.
        That suits a mean as well as a sum, and a loss that holds the whole batch's labels.
        """

        def in_place(tensor: Tensor) -> Tensor:
            filler = tensor[:1].detach().expand(self.batch, *tensor.shape[1:])
            return torch.cat([filler[: part.start], tensor, filler[part.stop :]])

        assert self.model.loss is not None
        return self.model.loss(map_tensors(in_place, output) if self._split else output)

    def forward(self) -> Any:
        with torch.no_grad():
            return _joined([out for parts in self._rounds for out in self._map(self.output, parts)])

    def prime(self, training: bool) -> None:
        """Run one micro-batch to do the one-time work: capturing graphs and packing weights.

        Inference keeps packed weights only from its second call on, so it may run twice.
        """
        knobs = self.knobs
        packs = not training and "convolution" in knobs.operators
        with torch.set_grad_enabled(training):
            traces = knobs.wants_graphs and capture.needs_tracing(knobs, self.model.module)
            for _ in range(2 if packs else int(traces)):
                self._map(self.output, self._rounds[0])

    def step(self) -> Tensor:
        def output_and_loss(part: slice) -> tuple[Any, Tensor]:
            output = self.output(part)
            loss = self._loss(output, part)
            return map_tensors(Tensor.detach, output) if self._split else None, loss

        outputs = []
        self.backward_seconds = 0.0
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

    def observe(self) -> list[Reading]:
        """Return readings of the workload knobs as they took effect in the passes so far."""
        settings = self.settings
        readings = self.knobs.read_back()
        if settings.workers:
            readings.append(Reading("model", "workers", max(map(len, self._rounds))))
        if settings.micro_batch:
            largest = max(parts[-1].stop - parts[0].start for parts in self._rounds)
            readings.append(Reading("model", "micro_batch", largest))
        return readings
