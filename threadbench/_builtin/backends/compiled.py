"""A Model under ``torch.compile``."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from time import perf_counter

import torch
from torch._dynamo.utils import counters
from torch._inductor.async_compile import shutdown_compile_workers

from threadbench._builtin.backends import agreement
from threadbench._records.schema import COMPILE, Metric
from threadbench._settings.settings import Settings
from threadbench._workloads.device import Device
from threadbench._workloads.model import Model
from threadbench._workloads.model_jobs import ModelJob
from threadbench._workloads.passes import call, evaluating, tensors


class _CompiledJob(ModelJob):
    """A Model's job under ``torch.compile``, compiled for each choice of settings before timing."""

    def _wrapped(self, model: Model, settings: Settings, device: Device) -> Model:
        self._eager = model
        torch.compiler.reset()  # its code is made for one thread count and layout
        counters.clear()
        compiled = torch.compile(model.module, dynamic=False)
        assert isinstance(compiled, torch.nn.Module)
        return replace(model, module=compiled)

    @contextlib.contextmanager
    def prepared(self, settings: Settings, device: Device) -> Iterator[None]:
        with super().prepared(settings, device):
            started = perf_counter()
            self.time(1)
            self._compile_seconds = max(0.0, perf_counter() - started - self.time(1)[-1])
            if not counters["stats"]["unique_graphs"]:
                raise RuntimeError("torch.compile compiled no graph, so this would be eager torch")
            with torch.no_grad(), evaluating(self._eager.module):
                model = self._passes.model
                output = (
                    call(model.module, model.inputs) if self.training else self._passes.forward()
                )
            expected = agreement.reference(self._eager.module, self._eager.inputs)
            agreement.check("torch-compile", tensors(output), expected, device.name)
            shutdown_compile_workers()  # or they would count in the peak memory
            yield

    def finish_turn(self) -> dict[str, Metric]:
        return {COMPILE: Metric(self._compile_seconds, "s", "lower")}


def job(model: Model, training: bool) -> ModelJob:
    return _CompiledJob(model, training)
