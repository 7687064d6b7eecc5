"""The compiled convolutions as a model's layers use them: on tensors, below autograd."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .._shape import Shape
from . import convolution, grouped, operands, pixels, pointwise, team
from .operands import Epilogue
from .team import KernelTask

Gradients = list[Tensor | None] | None


def _gated(gradient: Tensor, gate: Tensor | None) -> Tensor:
    return gradient if gate is None else torch.ops.aten.threshold_backward(gradient, gate, 0)


def _bias_gradient(gradient: Tensor, is_wanted: bool) -> Tensor | None:
    return gradient.sum((0, 2, 3)) if is_wanted else None


class CompiledLayer:
    """A convolution layer that runs on a compiled kernel.

    Its results are channels-last, except those that ``pointwise`` computes.
    """

    pools = False  # whether its kernel can pool

    def _task(
        self, x: Tensor, weight: Tensor, shape: Shape, steps: Epilogue, output: Tensor, keep: bool
    ) -> KernelTask:
        raise NotImplementedError

    def gradients(
        self,
        gradient: Tensor,
        x: Tensor,
        weight: Tensor,
        shape: Shape,
        wanted: Sequence[bool],
        gate: Tensor | None = None,
    ) -> Gradients:
        """Return the input, weight and bias gradients, or None where torch's own are faster."""
        raise NotImplementedError

    def finished(
        self, x: Tensor, weight: Tensor, shape: Shape, steps: Epilogue, keep: bool
    ) -> Tensor:
        """Run the convolution with an epilogue, and return the channels-last result.

        ``keep`` says that the weight is not being trained, and so may be cached in packed form.
        """
        output = operands.empty_images(steps.output_sizes(shape.output))
        if steps.pool and not self.pools:
            whole = self.finished(x, weight, shape, Epilogue(), keep)
            team.run(pixels.finishing(whole, steps, output))
        else:
            team.run(self._task(x, weight, shape, steps, output, keep))
        return output

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Tensor:
        if pointwise.pays(x, shape):
            return pointwise.forward(x, weight, bias, shape)
        steps = Epilogue(shift=None if bias is None else bias.contiguous())
        is_trained = torch.is_grad_enabled() and weight.requires_grad
        return self.finished(x, weight, shape, steps, not is_trained)


@dataclass(frozen=True)
class DenseLayer(CompiledLayer):
    """A convolution with one group."""

    kernel: convolution.Kernel
    pools: bool

    def _task(
        self, x: Tensor, weight: Tensor, shape: Shape, steps: Epilogue, output: Tensor, keep: bool
    ) -> KernelTask:
        return self.kernel.forward_task(shape, x, weight, steps, output, keep)

    def gradients(
        self,
        gradient: Tensor,
        x: Tensor,
        weight: Tensor,
        shape: Shape,
        wanted: Sequence[bool],
        gate: Tensor | None = None,
    ) -> Gradients:
        if pointwise.fits(shape) and max(shape.geometry.stride) == 1:
            gradient = _gated(gradient, gate)
            found = pointwise.gradients(gradient, x, weight, shape, wanted)
            return [*found, _bias_gradient(gradient, wanted[2])]
        if wanted[0] and not self.kernel.has_data_gradient(shape):
            return None
        d_x = d_weight = d_bias = None
        if wanted[1] or wanted[2]:
            d_weight, d_bias = self.kernel.filter_gradient(shape, gradient, x, gate, wanted[2])
        if wanted[0]:
            d_x = operands.empty_images(shape.input)
            self.kernel.data_gradient(shape, gradient, weight, gate, d_x)
        return [d_x, d_weight if wanted[1] else None, d_bias]


class GroupedLayer(CompiledLayer):
    """A convolution with several groups."""

    def _task(
        self, x: Tensor, weight: Tensor, shape: Shape, steps: Epilogue, output: Tensor, keep: bool
    ) -> KernelTask:
        return grouped.forward_task(shape, x, weight, steps, output)

    def gradients(
        self,
        gradient: Tensor,
        x: Tensor,
        weight: Tensor,
        shape: Shape,
        wanted: Sequence[bool],
        gate: Tensor | None = None,
    ) -> Gradients:
        if wanted[1] and not grouped.is_depthwise(shape):
            return None
        gradient = pixels.channels_last(_gated(gradient, gate))
        return [
            grouped.data_gradient(shape, gradient, weight) if wanted[0] else None,
            grouped.depthwise_gradient(shape, gradient, x) if wanted[1] else None,
            _bias_gradient(gradient, wanted[2]),
        ]


WINOGRAD = DenseLayer(convolution.WINOGRAD, pools=True)
IM2COL = DenseLayer(convolution.IM2COL, pools=False)
GROUPED = GroupedLayer()
