"""A 1x1 convolution of channels-first images, as the filters times each image.

That product keeps the layout, so it spares the two transpositions that the other kernels need.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .._shape import Shape
from . import jobs, operands, team
from .operands import IN_ORDER

_FEWEST_PIXELS = 128  # with fewer, much of the product's last panel is empty
_FEWEST_FILTERS = 24  # in a block, which packs the image for itself


def _blocks(shape: Shape, threads: int) -> int:
    count, filters = shape.output[:2]
    return max(1, min(filters // _FEWEST_FILTERS, -(-threads // count)))


def pays(x: Tensor, shape: Shape) -> bool:
    """Whether this is such a convolution, with large images and with work for every thread."""
    count, _, height, width = shape.output
    if shape.kernel != (1, 1) or any(shape.geometry.padding) or not x.is_contiguous():
        return False
    threads = team.threads_for(shape.multiply_adds)
    return height * width >= _FEWEST_PIXELS and count * _blocks(shape, threads) >= threads


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Tensor:
    count, filters, height, width = shape.output
    channels, pixels = shape.input[1], height * width
    down, across = shape.geometry.stride
    images = x.detach()[:, :, ::down, ::across].contiguous()
    matrix = weight.detach().contiguous()
    output = torch.empty(shape.output, dtype=torch.float32, device="cpu")
    if bias is not None:
        output.copy_(bias.detach()[:, None, None])
    left = operands.dense(matrix, shape.weight, IN_ORDER)
    right = operands.dense(images, (count, channels, height, width), IN_ORDER)
    threads = team.threads_for(shape.multiply_adds)
    job = jobs.Products(
        jobs.Matrices(left, 0, channels, 1),
        jobs.Matrices(right, channels * pixels, pixels, 1),
        operands.dense(output, shape.output, IN_ORDER),
        *(count, filters, pixels, channels),
        1,
        bias is not None,
        _blocks(shape, threads),
    )
    team.run(team.KernelTask("products", job, threads))
    return output
