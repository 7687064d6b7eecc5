"""Finding which model knobs could act on a program, by watching its operators unchanged."""

from __future__ import annotations

from typing import Any

import torch
from torch import Generator, Tensor

from ..kernels._native import library
from ..kernels._torch_private import is_in_backward
from .coverage import is_parameter
from .knobs import ModelKnobs, parsed_convolution
from .operators import dense, masks, precision
from .operators.conv import ConvCall
from .operators.dispatcher import MASKS
from .optimizers import FusedOptimizers


class Survey(ModelKnobs):
    """A stand-in for ``ModelKnobs`` that records which knob values could apply to a program.

    It only watches the operator calls, and leaves every one of them to torch.
    """

    OPERATORS = frozenset(["convolution", "addmm", "mm", *MASKS])

    def __init__(self) -> None:
        super().__init__({})
        self.operators = self.OPERATORS
        self.optimizers = FusedOptimizers(only_watches=True)
        self._offered: dict[str, set[Any]] = {}

    def _offer(self, knob: str, value: Any) -> None:
        self._offered.setdefault(knob, set()).add(value)

    def _note_convolution(self, call: ConvCall) -> None:
        for name in ("im2col", "direct", "winograd"):
            algorithm = call.algorithm(name)
            if algorithm and (algorithm.name == name or algorithm.engine == "compiled"):
                self._offer("conv", name)
        if call.x.dtype is torch.float32:
            self._offer("precision", "bf16")
            if call.x.dim() == 4 and call.stock_layout() == torch.contiguous_format:
                self._offer("memory_format", "channels_last")
            if call.x.dim() == 4 and library.is_available():
                self._offer("fuse", True)

    def convolution(self, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> None:
        if call := parsed_convolution(x, weight, bias, *options):
            self._note_convolution(call)

    def mm(self, left: Tensor, right: Tensor, bias: Tensor | None = None) -> None:
        is_layer = not is_in_backward() and (bias is not None or is_parameter(right))
        if is_layer and (call := dense.parsed(left, right, bias)):
            if dense.fits_native(call):
                self._offer("linear", "native")
                if not torch.is_grad_enabled():
                    self._offer("fuse", True)
            if dense.fits_onednn(call):
                self._offer("linear", "onednn")
                self._offer("precision", "bf16")
                if precision.is_inference(call):
                    self._offer("precision", "int8")

    def bernoulli_(self, mask: Tensor, p: float = 0.5, generator: Generator | None = None) -> None:
        if masks.serves(mask, p):
            self._offer("fuse", True)

    def offered(self) -> dict[str, list[Any]]:
        fused = {"fuse": {True}} if self.optimizers.steps else {}
        compiled = {"compile": {True}} if self.has_met_a_model else {}
        return {knob: sorted(each) for knob, each in (self._offered | fused | compiled).items()}
