"""The three passes of a dense two-dimensional convolution in float32."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from ..._errors import InputError
from ..._machine.caches import second_level_bytes
from .. import _kept
from .._shape import Shape, Sizes
from . import jobs, library, operands, pixels, plans, team
from .operands import IN_ORDER, LAST, Epilogue
from .team import KernelTask


def _problem(shape: Shape, sizes: Sizes, channels: int, threads: int) -> plans.Problem:
    """For making images of these ``sizes`` from ones with so many ``channels``."""
    count, filters, height, width = sizes
    taps = shape.kernel[0] * shape.kernel[1]
    variant = library.loaded().variant
    return plans.Problem(
        count, height, width, channels, filters, taps, variant, threads, second_level_bytes()
    )


def _window(shape: Shape, padding: Sizes, output: Sizes) -> jobs.Window:
    geometry = shape.geometry
    return jobs.Window(*shape.kernel, *geometry.stride, *geometry.dilation, *padding, *output[2:])


def _packable(weight: Tensor) -> tuple[Tensor, torch.memory_format]:
    """The weight, or a copy of it, in one of the two layouts that the kernels read."""
    if weight.is_contiguous(memory_format=LAST):
        return weight, LAST
    return weight if weight.is_contiguous() else weight.detach().contiguous(), IN_ORDER


def _usable(gradient: Tensor, gate: Tensor | None) -> Tensor:
    return pixels.channels_innermost(gradient) if gate is None else pixels.channels_last(gradient)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A compiled algorithm. A ``gate`` is a ReLU's output, whose gradient is applied on the way."""

    name: str
    tiles: tuple[int, ...]

    def check(self, shape: Shape) -> None:
        geometry = shape.geometry
        fits = (
            len(shape.input) == 4 and geometry.groups == 1 and min(shape.input + shape.weight) > 0
        )
        if plans.PATCHES not in self.tiles:
            fits = fits and shape.kernel == (3, 3) and max(geometry.stride + geometry.dilation) == 1
        if not fits:
            raise InputError(f"the compiled {self.name} cannot run {shape}")

    def forward_tasks(
        self, shape: Shape, x: Tensor, weight: Tensor, steps: Epilogue, output: Tensor, keep: bool
    ) -> list[KernelTask]:
        """``keep`` says that the weight is not being trained, and so may be kept packed."""
        if steps.pool and plans.PATCHES in self.tiles:
            whole = operands.empty_images(shape.output)
            tasks = self.forward_tasks(shape, x, weight, Epilogue(), whole, keep)
            return [*tasks, pixels.finishing(whole, steps, output)]
        x = pixels.channels_innermost(x)
        weight, layout = _packable(weight)
        threads = team.threads_for(shape.multiply_adds)
        usual, for_kept = _planned(self, shape, layout, threads, False)
        packed = self._kept_filters(for_kept, shape, weight, layout) if keep and for_kept else None
        job = jobs.Convolution.from_buffer_copy(
            for_kept if for_kept and packed is not None else usual
        )
        job.filters.data = operands.dense(weight, shape.weight, layout)
        if packed is not None:
            job.packed = operands.dense(packed, packed.shape, IN_ORDER)
        job.input = operands.images(x, shape.input)
        job.finish = steps.checked(shape.output)
        job.output = operands.dense(output, steps.output_sizes(shape.output))
        return [KernelTask(self.name, job, threads, (x, weight, packed, steps, output))]

    def _kept_filters(
        self, planned: jobs.Convolution, shape: Shape, weight: Tensor, layout: torch.memory_format
    ) -> Tensor | None:
        def pack() -> Tensor:
            job = jobs.Convolution.from_buffer_copy(planned)
            size = library.loaded().kernel("packed_size")(ctypes.byref(job))
            packed = torch.empty(size, dtype=torch.float32, device="cpu")
            job.filters.data = operands.dense(weight, shape.weight, layout)
            job.packed = operands.dense(packed, (size,), IN_ORDER)
            job.packing = plans.Packing.ONLY
            team.run(KernelTask(self.name, job, team.threads_for(shape.multiply_adds)))
            return packed

        form = shape.weight, planned.tile, planned.panel, planned.depth
        return _kept.packed(weight, form, pack)

    def forward(
        self,
        shape: Shape,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        output: Tensor,
    ) -> None:
        steps = Epilogue(shift=None if bias is None else bias.contiguous())
        for task in self.forward_tasks(shape, x, weight, steps, output, keep=False):
            team.run(task)

    def has_data_gradient(self, shape: Shape) -> bool:
        """It is the gradient convolved with the mirrored filters, which needs stride 1."""
        patch = shape.weight[0] * shape.kernel[0] * shape.kernel[1]
        is_bounded = plans.PATCHES not in self.tiles or patch <= plans.LONGEST_PATCH
        return max(shape.geometry.stride) == 1 and is_bounded

    def data_gradient(
        self, shape: Shape, gradient: Tensor, weight: Tensor, gate: Tensor | None, output: Tensor
    ) -> None:
        if not self.has_data_gradient(shape):
            raise InputError(f"the compiled {self.name} has no data gradient for {shape}")
        gradient = _usable(gradient, gate)
        weight, layout = _packable(weight)
        threads = team.threads_for(shape.multiply_adds)
        job = jobs.Convolution.from_buffer_copy(_planned(self, shape, layout, threads, True)[0])
        job.input = operands.images(gradient, shape.output, gate)
        job.filters.data = operands.dense(weight, shape.weight, layout)
        job.finish = Epilogue().checked(shape.input)
        job.output = operands.dense(output, shape.input)
        team.run(KernelTask(self.name, job, threads))

    def filter_gradient(
        self, shape: Shape, gradient: Tensor, x: Tensor, gate: Tensor | None, wants_bias: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The gradients of the weight, channels-last, and of the bias.

        Where Winograd finds that it has mixed values of very different sizes, im2col runs instead.
        So it does for an image of one row or column, where some taps meet only the padding.
        """
        self.check(shape)
        if plans.PATCHES not in self.tiles and min(shape.input[2:]) == 1:
            return IM2COL.filter_gradient(shape, gradient, x, gate, wants_bias)
        is_uneven = torch.zeros(1, dtype=torch.int64, device="cpu")
        is_planar = (
            plans.PATCHES in self.tiles
            and gate is None
            and not wants_bias
            and gradient.is_contiguous()
        )
        if is_planar:  # it is multiplied as it lies
            count, filters, *size = shape.output
            start = operands.dense(gradient, shape.output, IN_ORDER)
            gradients = jobs.Images(start, None, count, *size, filters)
        else:
            gradient = _usable(gradient, gate)
            gradients = operands.images(gradient, shape.output, gate)
        x = pixels.channels_innermost(x)
        d_weight = operands.empty_images(shape.weight)
        d_bias = d_weight.new_empty(shape.weight[:1]) if wants_bias else None
        threads = team.threads_for(shape.multiply_adds)
        problem = _problem(shape, shape.output, shape.input[1], threads)
        job = jobs.FilterGradient(
            operands.images(x, shape.input),
            gradients,
            _window(shape, shape.geometry.padding, shape.output),
            operands.dense(d_weight, shape.weight),
            operands.dense(d_bias, shape.weight[:1], IN_ORDER),
            operands.dense(is_uneven, (1,), IN_ORDER, torch.int64),
            is_planar,
            *plans.filter_gradient(problem, self.tiles),
        )
        team.run(KernelTask("filter_gradient", job, threads))
        if is_uneven:
            return IM2COL.filter_gradient(shape, gradient, x, gate, wants_bias)
        return d_weight, d_bias


@lru_cache(maxsize=4096)
def _planned(
    kernel: Kernel, shape: Shape, layout: torch.memory_format, threads: int, mirrored: bool
) -> tuple[jobs.Convolution, jobs.Convolution | None]:
    """A job without its pointers, and another for kept filters if those would gain.

    The data gradient's is ``mirrored``, and has the roles of filters and channels swapped.
    """
    kernel.check(shape)
    filters, channels, height, width = shape.weight
    count, sources, *size = shape.output if mirrored else shape.input
    filter_step = channels * height * width
    channel_step, tap_step = (1, channels) if layout is LAST else (height * width, 1)
    job = jobs.Convolution(input=jobs.Images(None, None, count, *size, sources))
    if mirrored:
        axes = zip(shape.reach, shape.geometry.padding, strict=True)
        job.window = _window(shape, tuple(reach - 1 - pad for reach, pad in axes), shape.input)
        job.filters = jobs.Filters(None, channels, channel_step, filter_step, tap_step, True)
        problem = _problem(shape, shape.input, filters, threads)
    else:
        job.window = _window(shape, shape.geometry.padding, shape.output)
        job.filters = jobs.Filters(None, filters, filter_step, channel_step, tap_step, False)
        problem = _problem(shape, shape.output, channels, threads)
    usual = plans.convolution(problem, kernel.tiles)
    for_kept = plans.with_kept_filters(problem, usual)
    return _with_plan(job, usual), None if for_kept is None else _with_plan(job, for_kept)


def _with_plan(template: jobs.Convolution, plan: plans.ConvolutionPlan) -> jobs.Convolution:
    job = jobs.Convolution.from_buffer_copy(template)
    for name, value in plan._asdict().items():
        setattr(job, name, value)
    return job


WINOGRAD = Kernel("winograd", plans.TILES)
IM2COL = Kernel("im2col", (plans.PATCHES,))
