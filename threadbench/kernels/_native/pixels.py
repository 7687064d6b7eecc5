"""Image kernels with no matrix product: changing the layout, applying an epilogue, unpooling."""

from __future__ import annotations

import ctypes

import torch
from torch import Tensor

from .._shape import Sizes
from . import jobs, operands, team
from .operands import IN_ORDER, LAST, Epilogue
from .team import KernelTask

WORK_FOR_A_VALUE = 16  # moving one takes as long as this many multiply-adds


def task(job: ctypes.Structure, size: int, *held: object) -> KernelTask:
    return KernelTask(job, team.threads_for(size * WORK_FOR_A_VALUE), held)


def channels_last(images: Tensor) -> Tensor:
    """Return the images in contiguous channels-last layout, as a detached copy if they are not."""
    if images.is_contiguous(memory_format=LAST):
        return images
    if not images.is_contiguous():
        return images.detach().contiguous(memory_format=LAST)
    count, channels, height, width = sizes = images.shape
    output = operands.empty_images(sizes)
    start = operands.dense(images, sizes, IN_ORDER)
    job = jobs.Interleaving(start, operands.dense(output, sizes), count, channels, height * width)
    team.run(task(job, images.numel()))
    return output


def channels_first(images: Tensor) -> Tensor:
    """A contiguous copy of contiguous channels-last images, with no history."""
    count, channels, height, width = sizes = images.shape
    output = torch.empty(sizes, dtype=torch.float32, device="cpu")
    to = operands.dense(output, sizes, IN_ORDER)
    job = jobs.Interleaving(operands.dense(images, sizes), to, count, height * width, channels)
    team.run(task(job, images.numel()))
    return output


def channels_innermost(images: Tensor) -> Tensor:
    """Return the images with their channels innermost. A channels-last slice is not copied."""
    return images if images.stride(1) == 1 else channels_last(images)


def finishing(images: Tensor, steps: Epilogue, output: Tensor) -> KernelTask:
    """Return the task that applies an epilogue to existing images.

    Unless the epilogue pools, ``output`` may be ``images`` itself.
    """
    count, channels, height, width = sizes = images.shape
    job = jobs.Finishing(
        operands.dense(images, sizes),
        operands.dense(output, steps.output_sizes(sizes)),
        count,
        height,
        width,
        channels,
        steps.checked(sizes),
    )
    return task(job, images.numel(), images, steps, output)


def unpool(gradient: Tensor, winners: Tensor, sizes: Sizes) -> Tensor:
    """Return the gradient of a 2x2 max pool's input, which has ``sizes``, from its output's."""
    count, channels, height, width = sizes
    gradient = channels_last(gradient)
    output = operands.empty_images(sizes)
    job = jobs.Unpooling(
        operands.dense(gradient, operands.pooled(sizes)),
        operands.dense(winners, operands.pooled(sizes), LAST, torch.uint8),
        operands.dense(output, sizes),
        count,
        height,
        width,
        channels,
    )
    team.run(task(job, output.numel()))
    return output
