"""Batch norm in training, and its gradients, on contiguous channels-last images."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from . import jobs, operands, pixels, team
from .operands import IN_ORDER

_MOST_OFFSET = 8.0  # standard deviations between the mean and the value that was summed around


class Statistics(NamedTuple):
    """Each channel's, in float64."""

    mean: Tensor
    variance: Tensor  # the biased one


def _operands(
    x: Tensor, centre: Tensor, gradient: Tensor | None, gate: Tensor | None
) -> tuple[int | None, ...]:
    start, gradients, gates = (operands.dense(each, x.shape) for each in (x, gradient, gate))
    return start, operands.dense(centre, x.shape[1:2], IN_ORDER), gradients, gates


def _means(
    x: Tensor, centre: Tensor, gradient: Tensor | None = None, gate: Tensor | None = None
) -> Tensor:
    """The two sums of ``ChannelSums`` in c/kernels.h, over the number of pixels."""
    channels = x.shape[1]
    sums = torch.empty((2, channels), dtype=torch.float64, device="cpu")
    to = operands.dense(sums, (2, channels), IN_ORDER, torch.float64)
    job = jobs.ChannelSums(
        *_operands(x, centre, gradient, gate), to, x.numel() // channels, channels
    )
    team.run(pixels.task("channel_sums", job, x.numel()))
    return sums.div_(job.pixels)


def _scaled(
    x: Tensor,
    centre: Tensor,
    factors: list[Tensor],
    low: float = -math.inf,
    gradient: Tensor | None = None,
    gate: Tensor | None = None,
) -> Tensor:
    """``factors`` are the scale, the shift and, with a gradient, the scale of that."""
    channels = x.shape[1]
    output = operands.empty_images(x.shape)
    held = [each.float() for each in factors]
    addresses = [*(operands.dense(each, (channels,), IN_ORDER) for each in held), None][:3]
    job = jobs.ChannelScaling(
        *_operands(x, centre, gradient, gate),
        *addresses,
        operands.dense(output, x.shape),
        x.numel() // channels,
        channels,
        low,
    )
    team.run(pixels.task("channel_scaling", job, x.numel()))
    return output


def statistics(x: Tensor) -> Statistics:
    """They are summed around one pixel, and again around the mean if that pixel was far from it."""
    centre = x[0, :, x.shape[2] // 2, x.shape[3] // 2].nan_to_num(0, 0, 0).contiguous()
    for is_last in (False, True):
        offset, square = _means(x, centre)
        variance = (square - offset * offset).clamp_min_(0)
        if is_last or not bool((offset * offset > _MOST_OFFSET**2 * variance).any()):
            break
        centre = (offset + centre).float().nan_to_num_(0, 0, 0)
    return Statistics(offset + centre, variance)


def normalised(x: Tensor, mean: Tensor, scale: Tensor, bias: Tensor | None, low: float) -> Tensor:
    """``max(low, (x - mean) * scale + bias)``, from a float64 mean and scale."""
    centre = mean.float()
    shift = (centre - mean) * scale
    return _scaled(x, centre, [scale, shift if bias is None else shift + bias], low)


def gradients(
    gradient: Tensor, gate: Tensor | None, x: Tensor, mean: Tensor, inverse: Tensor, scale: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of the images, the weight and the bias. ``inverse`` is one over the deviation."""
    gradient = pixels.channels_last(gradient)
    centre = mean.float()
    of_gradient, of_product = _means(x, centre, gradient, gate)
    along_x = (of_product + (centre - mean) * of_gradient) * inverse
    slope = -scale * along_x * inverse
    shift = (centre - mean) * slope - scale * of_gradient
    d_x = _scaled(x, centre, [slope, shift, scale], gradient=gradient, gate=gate)
    count = x.numel() // x.shape[1]
    return d_x, (along_x * count).float(), (of_gradient * count).float()
