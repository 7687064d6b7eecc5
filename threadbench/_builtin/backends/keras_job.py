"""What jax and tensorflow share: a translated Model, checked against torch."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from threadbench._builtin.backends import agreement
from threadbench._builtin.backends.served import BackendJob
from threadbench._errors import Unsupported
from threadbench._records.schema import COMPILE, Metric
from threadbench._runtimes.reading import PoolInfo, Reading
from threadbench._workloads.model import Model


class KerasJob(BackendJob):
    """A Model translated to Keras.

    The loss is torch code, so the gradient pass starts from the loss's gradient, found once.
    """

    name: str
    version: str
    counts: Callable[[], dict[str, int]]  # each knob's threads; 0 where they cannot be counted

    def __init__(self, model: Model, training: bool) -> None:
        from threadbench._builtin.backends import to_keras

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
        started = perf_counter()
        output = self.infer()  # first, as training moves a norm's means
        if training:
            started = perf_counter()
            self.time(1)
        self._compile_seconds = max(0.0, perf_counter() - started - self.time(1)[-1])
        agreement.check(self.name, [to_keras.as_torch(output)], [expected.detach()])

    @abstractmethod
    def load(self, inputs: Any, slope: Any) -> None:
        """Build the backend's functions, and load the inputs and the loss's gradient."""

    @abstractmethod
    def infer(self) -> Any: ...

    def finish_turn(self) -> dict[str, Metric]:
        return {COMPILE: Metric(self._compile_seconds, "s", "lower")}

    def observe(self) -> list[Reading]:
        return [Reading(self.name, knob, count or None) for knob, count in self.counts().items()]

    def pools(self) -> list[PoolInfo]:
        return [
            PoolInfo(library=self.name, knob=knob, threads=count or 1, version=self.version)
            for knob, count in self.counts().items()
        ]
