"""The compiled convolutions as a model's layers use them: on tensors, below autograd."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .._shape import Shape
from . import convolution, operands, pointwise, team
from .operands import Epilogue

_THIN_PATCH = 64  # values. With more, oneDNN's gradients are quicker than im2col's


@dataclass(frozen=True)
class CompiledLayer:
    """One compiled kernel. Its results are channels-last, except for ``pointwise``'s."""

    kernel: convolution.Kernel

    def finished(
        self, x: Tensor, weight: Tensor, shape: Shape, steps: Epilogue, keep: bool
    ) -> Tensor:
        """``keep`` says that the weight is not being trained, and so may be kept packed."""
        output = operands.empty_images(steps.output_sizes(shape.output))
        for task in self.kernel.forward_tasks(shape, x, weight, steps, output, keep):
            team.run(task)
        return output

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Tensor:
        if pointwise.pays(x, shape):
            return pointwise.forward(x, weight, bias, shape)
        steps = Epilogue(shift=None if bias is None else bias.contiguous())
        is_trained = torch.is_grad_enabled() and weight.requires_grad
        return self.finished(x, weight, shape, steps, not is_trained)

    def gradients(
        self,
        gradient: Tensor,
        x: Tensor,
        weight: Tensor,
        shape: Shape,
        wanted: Sequence[bool],
        gate: Tensor | None = None,
    ) -> list[Tensor | None] | None:
        """Those of the input, the weight and the bias. None where torch's own are quicker."""
        is_thin = math.prod(shape.weight[1:]) <= _THIN_PATCH and not wanted[0]
        if not (self.kernel is convolution.WINOGRAD or is_thin):
            return None
        d_x = d_weight = d_bias = None
        if wanted[1] or wanted[2]:
            d_weight, d_bias = self.kernel.filter_gradient(shape, gradient, x, gate, wanted[2])
        if wanted[0]:
            d_x = operands.empty_images(shape.input)
            self.kernel.data_gradient(shape, gradient, weight, gate, d_x)
        return [d_x, d_weight if wanted[1] else None, d_bias]


WINOGRAD = CompiledLayer(convolution.WINOGRAD)
IM2COL = CompiledLayer(convolution.IM2COL)
