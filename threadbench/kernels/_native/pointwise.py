"""A 1x1 convolution and its gradients as matrix products.

On channels-first images it is the filters times each image. That product keeps the layout, so it
spares the two transpositions that the other kernels need.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .._shape import Shape
from . import formulas, gemm, jobs, operands, pixels, team
from .operands import IN_ORDER

_FEWEST_PIXELS = 48  # with fewer, much of the product's last panel is empty


def fits(shape: Shape) -> bool:
    return shape.kernel == (1, 1) and not any(shape.geometry.padding) and shape.geometry.groups == 1


def pays(x: Tensor, shape: Shape) -> bool:
    """Return whether this is a plain 1x1 convolution of channels-first images that are not tiny."""
    return fits(shape) and x.is_contiguous() and shape.output[2] * shape.output[3] >= _FEWEST_PIXELS


def _times_each_image(matrix: Tensor, images: Tensor, bias: Tensor | None, shape: Shape) -> Tensor:
    (filters, channels), (count, _, height, width) = matrix.shape, images.shape
    output = torch.empty((count, filters, height, width), dtype=torch.float32, device="cpu")
    size, to = height * width, operands.dense(output, output.shape, IN_ORDER)
    left = operands.strided(matrix, (filters, channels))
    right = operands.dense(images, (count, channels, height, width), IN_ORDER)
    job = jobs.Gemm(
        jobs.Matrices(left, 0, 0, 0, *matrix.stride()),
        jobs.Matrices(right, 0, 0, channels * size, size, 1),
        *(to, 1, count, filters, size, channels, formulas.NO_FINISH),
    )
    if bias is not None:
        start = operands.strided(bias, (filters,))
        addend = jobs.Operand(start, 0, 0, (filters,), bias.stride())
        job.formula = formulas.storing(formulas.rows_of(to, 0, size), addend)
    team.run(team.KernelTask(job, team.threads_for(shape.multiply_adds)))
    return output


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, shape: Shape) -> Tensor:
    down, across = shape.geometry.stride
    images = x.detach()[:, :, ::down, ::across].contiguous()
    return _times_each_image(weight.detach().flatten(1), images, bias, shape)


def _as_rows(images: Tensor) -> Tensor:
    """Contiguous channels-last images as a matrix with a row for each pixel."""
    return images.permute(0, 2, 3, 1).view(-1, images.shape[1])


def gradients(
    gradient: Tensor, x: Tensor, weight: Tensor, shape: Shape, wanted: Sequence[bool]
) -> tuple[Tensor | None, Tensor | None]:
    """Return the input and weight gradients of a 1x1 convolution with a stride of 1."""
    d_x = d_weight = None
    matrix, gradient = weight.detach().flatten(1), gradient.detach()
    if wanted[0]:
        if pays(gradient, shape):
            d_x = _times_each_image(matrix.t(), gradient, None, shape)
        else:
            gradient = pixels.channels_last(gradient)
            d_x = operands.empty_images(shape.input)
            gemm.multiply(_as_rows(gradient), matrix, None, _as_rows(d_x))
    if wanted[1]:
        left, right = (_as_rows(pixels.channels_last(each)) for each in (gradient, x.detach()))
        d_weight = torch.empty(shape.weight, dtype=torch.float32, device="cpu")
        gemm.multiply(left.t(), right, None, d_weight.view(matrix.shape))
    return d_x, d_weight
