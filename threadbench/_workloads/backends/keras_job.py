"""What jax and tensorflow share: a translated Model, checked against torch."""

from __future__ import annotations

from abc import abstractmethod
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from threadbench._errors import Unsupported
from threadbench._records.schema import COMPILE, Metric, Runtime
from threadbench._runtimes.observe import reading
from threadbench._workloads.backends import agreement
from threadbench._workloads.backends.served import Served
from threadbench._workloads.model import Model


class KerasJob(Served):
    """The loss is torch code, so the gradient pass starts from the loss's gradient, found once."""

    name: str
    version: str

    def __init__(self, model: Model, training: bool) -> None:
        from threadbench._workloads.backends import to_keras

        super().__init__(model, training)
        agreement.refuse_16_bits(self.name, model.module, torch.bfloat16, torch.float16)
        if not (isinstance(model.inputs, Tensor) and model.inputs.dtype == torch.float32):
            raise Unsupported(f"{self.name} runs only models whose input is one float32 tensor")
        self.network = to_keras.translated(self.name, model.module, model.inputs)
        (expected,) = agreement.reference(model.module, model.inputs)
        slope = torch.zeros_like(expected)
        if training and model.loss:
            (slope,) = torch.autograd.grad(model.loss(expected.requires_grad_()), expected)
        self.load(to_keras.channels_last(model.inputs), to_keras.channels_last(slope))
        started, output = perf_counter(), self.infer()  # first, as training moves a norm's means
        if training:
            started = perf_counter()
            self.time(1)
        self._compile_seconds = max(0.0, perf_counter() - started - self.time(1)[-1])
        agreement.check(self.name, [to_keras.as_torch(output)], [expected.detach()])

    @abstractmethod
    def load(self, inputs: Any, slope: Any) -> None:
        """Make the functions, and take the arrays in."""

    @abstractmethod
    def infer(self) -> Any: ...

    @abstractmethod
    def pools(self) -> dict[str, int]:
        """Each knob's threads, as counted in the process. 0 where they cannot be counted."""

    def finish_turn(self) -> dict[str, Metric]:
        return {COMPILE: Metric(self._compile_seconds, "s", "lower")}

    def observe(self) -> list[dict[str, Any]]:
        return [reading(self.name, knob, count or None) for knob, count in self.pools().items()]

    def runtimes(self) -> list[Runtime]:
        return [
            Runtime(library=self.name, knob=knob, threads=count or 1, version=self.version)
            for knob, count in self.pools().items()
        ]
