"""Batch norm in training, and its gradients, on contiguous channels-last images."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from . import jobs, operands, pixels, team
from .operands import IN_ORDER

MEAN, INVERSE = 0, 2  # rows of the statistics. The second is one over the deviation


class Options(NamedTuple):
    """A batch norm's running statistics, if any, and its momentum, epsilon and clamp bounds."""

    running_mean: Tensor | None
    running_variance: Tensor | None
    momentum: float
    epsilon: float
    low: float = -math.inf
    high: float = math.inf

    @property
    def is_relu(self) -> bool:
        return (self.low, self.high) == (0, math.inf)


def _vectors(channels: int, *tensors: Tensor | None) -> list[int | None]:
    return [operands.dense(each, (channels,), IN_ORDER) for each in tensors]


def forward(
    x: Tensor, residual: Tensor | None, weight: Tensor | None, bias: Tensor | None, options: Options
) -> tuple[Tensor, Tensor]:
    """Return ``clamp(batch_norm(x) + residual)`` and the batch's statistics.

    The running statistics are updated in place.
    """
    channels = x.shape[1]
    output = operands.empty_images(x.shape)
    statistics = torch.empty((jobs.STATISTICS_ROWS, channels), dtype=torch.float32, device="cpu")
    job = jobs.BatchNorm(
        operands.dense(x, x.shape),
        operands.dense(residual, x.shape),
        *_vectors(channels, weight, bias, *options[:2]),
        operands.dense(output, x.shape),
        operands.dense(statistics, statistics.shape, IN_ORDER),
        x.numel() // channels,
        channels,
        *options[2:],
    )
    team.run(pixels.task(job, x.numel()))
    return output, statistics


def unclamped(x: Tensor, statistics: Tensor) -> Tensor:
    """Recompute the normalised images before the clamp, detached, with torch's operators."""
    centre, _, _, scale, shift = statistics[:, :, None, None]
    return torch.addcmul(shift, x.detach() - centre, scale)


def gradients(
    gradient: Tensor, x: Tensor, statistics: Tensor, output: Tensor | None, options: Options
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the gradients of the images, the residual, the weight and the bias.

    ``output`` is needed if a residual was added and then clamped.
    """
    gradient, channels = pixels.channels_last(gradient), x.shape[1]
    d_x = operands.empty_images(x.shape)
    d_residual = None if output is None else operands.empty_images(x.shape)
    d_weight, d_bias = statistics.new_empty(channels), statistics.new_empty(channels)
    job = jobs.BatchNormGradient(
        operands.dense(x, x.shape),
        operands.dense(gradient, x.shape),
        operands.dense(statistics, (jobs.STATISTICS_ROWS, channels), IN_ORDER),
        *(operands.dense(each, x.shape) for each in (output, d_x, d_residual)),
        *_vectors(channels, d_weight, d_bias),
        x.numel() // channels,
        channels,
        options.low,
        options.high,
    )
    team.run(pixels.task(job, x.numel()))
    return d_x, gradient if d_residual is None else d_residual, d_weight, d_bias
