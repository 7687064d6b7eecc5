"""The jobs of a Model: inference, and training, which times ``backward`` and ``step`` at once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from threadbench._errors import InputError, Unsupported
from threadbench._model_knobs import engine
from threadbench._model_knobs.survey import Survey
from threadbench._records.schema import Metric, error_metrics
from threadbench._runtimes.reading import Reading
from threadbench._settings.catalogue import KNOBS
from threadbench._settings.settings import Settings
from threadbench._workloads.device import Device
from threadbench._workloads.jobs import Job, JobInfo
from threadbench._workloads.model import Model
from threadbench._workloads.passes import Passes, batch_size, evaluating, tensors, why_not_split
from threadbench._workloads.placing import on_device
from threadbench.kernels import _kept

# How many tensors the size of the largest activation are alive at the peak: a layer's input and
# output with oneDNN's reordered copy in inference, and two gradients beside all that is saved.
_LIVE_IN_INFERENCE = 3
_LIVE_IN_TRAINING = 2


@cache
def _gpu_group() -> Any:
    return torch.distributed.new_group(backend="nccl")


def _require_cpu(model: Model) -> None:
    held = (*model.module.parameters(), *model.module.buffers(), *tensors(model.inputs))
    if elsewhere := next((each.device for each in held if not each.is_cpu), None):
        raise Unsupported(
            f"the Model is on {elsewhere}, so this would not time the CPU:"
            " build it on the CPU, and it is moved for a GPU's rows"
        )


class ModelJob(Job):
    """A Model's forward pass, or its training step, on eager torch."""

    def __init__(self, model: Model, training: bool) -> None:
        self.model = model
        self.training = training
        self._errors: dict[str, Metric] = {}
        self.phases = ("backward", "step") if training else ("forward",)

    def info(self) -> JobInfo:
        batch = batch_size(self.model)
        knobs = self._offered()
        if why_not_split(self.model, self.training) is None:
            knobs |= {"workers": (), "micro_batch": ()}
        inputs = sum(tensor.nbytes for tensor in tensors(self.model.inputs))
        return JobInfo(
            self.phases,
            knobs,
            on_gpu=True,
            is_model=True,
            sample_bytes=self._activations() // batch,
            input_bytes=inputs // batch,
            ignores=() if self.training else ("ranks",),
        )

    def _offered(self) -> dict[str, tuple[Any, ...]]:
        """Return the values of each model knob that can act on this model, including stock's."""
        passes = Passes(self.model, Settings(), training=False)
        passes.knobs = survey = Survey()
        mode = contextlib.nullcontext() if self.training else evaluating(self.model.module)
        with mode, engine.installed(survey):
            passes.forward()
        offered = {
            name: tuple(v for v in KNOBS[name].choices if v in own or v == KNOBS[name].as_stock)
            for name, own in survey.offered().items()
        }
        if self.training and "conv" not in offered:  # dense layers are fused only in inference
            offered.pop("fuse", None)
        if self.training and "precision" in offered:
            offered["precision"] = ("bf16",)
        return offered

    def _wrapped(self, model: Model, settings: Settings, device: Device) -> Model:
        """Return the model to call, wrapped to average its gradients if there are ranks."""
        if not settings.ranks:
            return model
        if settings.workers or settings.micro_batch:
            raise Unsupported(
                "a rank's batch is not split further: leave out workers and micro_batch"
            )
        group = None if device.name == "cpu" else _gpu_group()
        return replace(model, module=DistributedDataParallel(model.module, process_group=group))

    def _activations(self) -> int:
        """Estimate the peak bytes of activations, from one forward pass that keeps none of them."""
        module = self.model.module
        weights = {each.untyped_storage().data_ptr() for each in module.parameters()}
        saved: dict[tuple[int, int], int] = {}
        sizes = [0]

        def note_saved(tensor: Tensor) -> None:
            if (
                tensor.layout == torch.strided
                and tensor.untyped_storage().data_ptr() not in weights
            ):
                # A tensor that two layers save has one producer; its address may be used again.
                producer = tensor.grad_fn._sequence_nr() if tensor.grad_fn else -1 - len(saved)
                saved[producer, tensor.nbytes] = tensor.nbytes

        def note_output(layer: object, inputs: object, output: object) -> None:
            sizes.extend(tensor.nbytes for tensor in tensors(output) if not tensor.is_sparse)

        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.nn.modules.module.register_module_forward_hook(note_output))
            if self.training:
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(note_saved, Tensor))
            else:
                stack.enter_context(evaluating(module))
            stack.enter_context(torch.set_grad_enabled(self.training))
            Passes(self.model, Settings(), self.training).output(slice(None))
        live = _LIVE_IN_TRAINING if self.training else _LIVE_IN_INFERENCE
        return sum(saved.values()) + live * max(sizes)

    def work(self) -> dict[str, tuple[float | None, ...]]:
        passes = {"forward": 1, "backward": 2, "step": 3}
        flops = self.model.flops
        return {
            name: (batch_size(self.model), flops and flops * passes[name]) for name in self.phases
        }

    @contextlib.contextmanager
    def prepared(self, settings: Settings, device: Device) -> Iterator[None]:
        if device.name == "cpu":
            _require_cpu(self.model)
        model = self.model if device.name == "cpu" else on_device(self.model, device.name)
        module = self._module = model.module
        try:
            self._passes = Passes(self._wrapped(model, settings, device), settings, self.training)
            self._passes.wait = device.wait
            mode = contextlib.nullcontext() if self.training else evaluating(module)
            with mode, engine.installed(self._passes.knobs):
                self._errors = self._checked() if settings.precision else {}
                module.zero_grad()
                yield
        finally:
            vars(self).pop("_passes", None)
            del self._module
            _kept.forget()
            module.zero_grad()

    def _checked(self) -> dict[str, Metric]:
        errors = self._passes.errors(self.training)
        if errors is None:
            raise Unsupported("its outputs could not be checked, as stock's are not steady")
        if errors.mismatch:
            raise Unsupported(errors.mismatch)
        return error_metrics(errors.outputs, errors.gradients)

    def check(self) -> None:
        self._errors = self._errors or self._checked()

    def finish_turn(self) -> dict[str, Metric]:
        return self._errors

    def prime(self) -> None:
        self._passes.prime(self.training)

    def time(self, loops: int) -> tuple[float, ...]:
        passes = self._passes
        backward = 0.0
        whole = 0.0
        for _ in range(loops):
            passes.wait()
            started = perf_counter()
            passes.step() if self.training else passes.forward()
            passes.wait()
            whole += perf_counter() - started
            backward += passes.backward_seconds
            if self.training:  # gradients that were left would look like a heap that still grows
                self._module.zero_grad()
        return (backward / loops, whole / loops) if self.training else (whole / loops,)

    def observe(self) -> list[Reading]:
        return self._passes.observe()


def model_jobs(model: Model) -> dict[str, Job]:
    if not isinstance(model.module, torch.nn.Module):
        raise InputError(f"a Model needs a torch.nn.Module, not a {type(model.module).__name__}")
    jobs: dict[str, Job] = {"forward": ModelJob(model, training=False)}
    if model.loss is not None:
        jobs["step"] = ModelJob(model, training=True)
    return jobs
