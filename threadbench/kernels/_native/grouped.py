"""The passes of a grouped or depthwise two-dimensional convolution in float32."""

from __future__ import annotations

import torch
from torch import Tensor

from .._shape import Shape
from . import jobs, operands, pixels, team
from .operands import IN_ORDER, Epilogue
from .team import KernelTask

WORK_FOR_A_PRODUCT = 4  # a grouped multiply-add takes as long as this many dense ones


def _threads(shape: Shape) -> int:
    return team.threads_for(WORK_FOR_A_PRODUCT * shape.multiply_adds)


def _filters(weight: Tensor, mirrored: bool) -> jobs.Filters:
    count, channels, height, width = weight.shape
    start = operands.dense(weight, weight.shape, IN_ORDER)
    return jobs.Filters(start, count, channels * height * width, height * width, 1, mirrored)


def forward_task(
    shape: Shape, x: Tensor, weight: Tensor, steps: Epilogue, output: Tensor
) -> KernelTask:
    x, weight = pixels.channels_innermost(x), weight.detach().contiguous()
    job = jobs.Grouped(
        operands.images(x, shape.input),
        _filters(weight, False),
        operands.window(shape),
        *(shape.geometry.groups, 1, 1),
        operands.dense(output, shape.output),
        steps.checked(shape.output),
    )
    return KernelTask(job, _threads(shape), (x, weight, steps, output))


def data_gradient(shape: Shape, gradient: Tensor, weight: Tensor) -> Tensor:
    """Return the input's gradient of a grouped convolution.

    It is the output's gradient, spread out by the stride, convolved with the mirrored filters.
    """
    groups = shape.geometry.groups
    gradient = pixels.channels_innermost(gradient)
    swapped = weight.detach().unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).contiguous()
    output = operands.empty_images(shape.input)
    job = jobs.Grouped(
        operands.images(gradient, shape.output),
        _filters(swapped, True),
        operands.mirrored_window(shape),
        *(groups, *shape.geometry.stride),
        operands.dense(output, shape.input),
        Epilogue().checked(shape.input),
    )
    team.run(KernelTask(job, _threads(shape)))
    return output


def is_depthwise(shape: Shape) -> bool:
    return shape.geometry.groups == shape.weight[0] == shape.input[1]


def depthwise_gradient(shape: Shape, gradient: Tensor, x: Tensor) -> Tensor:
    """Return the weight's gradient of a depthwise convolution."""
    gradient, x = pixels.channels_last(gradient), pixels.channels_innermost(x)
    d_weight = torch.empty(shape.weight, dtype=torch.float32, device="cpu")
    job = jobs.DepthwiseGradient(
        operands.images(x, shape.input),
        operands.window(shape),
        operands.dense(gradient, shape.output),
        operands.dense(d_weight, (shape.input[1], 1, *shape.kernel), IN_ORDER),
    )
    team.run(KernelTask(job, _threads(shape)))
    return d_weight
