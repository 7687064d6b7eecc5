"""The three passes of a dense two-dimensional convolution in float32."""

from __future__ import annotations

import ctypes
import itertools
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from ..._errors import InputError
from ..._machine.caches import second_level_bytes
from .. import _kept
from .._shape import Shape, Sizes
from . import formulas, jobs, library, operands, pixels, plans, team
from .operands import IN_ORDER, LAST, Epilogue
from .team import KernelTask


def _problem(shape: Shape, sizes: Sizes, channels: int, threads: int) -> plans.Problem:
    """Return the planning problem for an output of ``sizes`` and an input with ``channels``."""
    count, filters, height, width = sizes
    taps = shape.kernel[0] * shape.kernel[1]
    variant = library.loaded().variant
    return plans.Problem(
        count, height, width, channels, filters, taps, variant, threads, second_level_bytes()
    )


def _filters(sizes: Sizes, layout: torch.memory_format, mirrored: bool = False) -> jobs.Filters:
    """Return a ``jobs.Filters`` without its address. ``mirrored`` swaps filters and channels."""
    filters, channels, height, width = sizes
    filter_stride = channels * height * width
    channel_stride, tap_stride = (1, channels) if layout is LAST else (height * width, 1)
    if mirrored:
        return jobs.Filters(None, channels, channel_stride, filter_stride, tap_stride, True)
    return jobs.Filters(None, filters, filter_stride, channel_stride, tap_stride, False)


def _packable(weight: Tensor) -> tuple[Tensor, torch.memory_format]:
    """The weight, or a copy of it, in one of the two layouts that the kernels read."""
    if weight.is_contiguous(memory_format=LAST):
        return weight, LAST
    return weight if weight.is_contiguous() else weight.detach().contiguous(), IN_ORDER


def _usable(gradient: Tensor, gate: Tensor | None) -> Tensor:
    return pixels.channels_innermost(gradient) if gate is None else pixels.channels_last(gradient)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A compiled convolution algorithm, Winograd or im2col, with its three passes.

    In the backward passes, a ``gate`` is a ReLU's output: the gradient counts as 0 where the gate
    is not positive.
    """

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

    def forward_task(
        self, shape: Shape, x: Tensor, weight: Tensor, steps: Epilogue, output: Tensor, keep: bool
    ) -> KernelTask:
        """Return the task that runs the forward pass and its epilogue into ``output``.

        ``keep`` says that the weight is not being trained, and so may be cached in packed form.
        """
        x = pixels.channels_innermost(x)
        weight, layout = _packable(weight)
        threads = team.threads_for(shape.multiply_adds)
        planned, packed = self.forward_plan(shape, weight if keep else None, layout, threads)
        job = type(planned).from_buffer_copy(planned)
        job.filters.data = operands.dense(weight, shape.weight, layout)
        if packed is not None:
            job.packed = operands.dense(packed, packed.shape, IN_ORDER)
        job.input = operands.images(x, shape.input)
        job.finish = steps.checked(shape.output)
        job.output = operands.dense(output, steps.output_sizes(shape.output))
        return KernelTask(job, threads, (x, weight, packed, steps, output))

    def forward_plan(
        self, shape: Shape, weight: Tensor | None, layout: torch.memory_format, threads: int
    ) -> tuple[ctypes.Structure, Tensor | None]:
        """Return the forward job without its pointers, and any cached packed filters it uses."""
        usual, for_kept = _planned(self, shape, layout, threads, False)
        if weight is None or for_kept is None:
            return usual, None

        def pack() -> Tensor:
            job = jobs.Winograd.from_buffer_copy(for_kept)
            size = library.loaded().packed_size(ctypes.byref(job))
            packed = torch.empty(size, dtype=torch.float32, device="cpu")
            job.filters.data = operands.dense(weight, shape.weight, layout)
            job.packed = operands.dense(packed, (size,), IN_ORDER)
            job.packing = plans.Packing.ONLY
            team.run(KernelTask(job, threads))
            return packed

        form = shape.weight, for_kept.tile, for_kept.panel, for_kept.depth
        packed = _kept.packed(weight, form, pack)
        return usual if packed is None else for_kept, packed

    def forward(
        self,
        shape: Shape,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        output: Tensor,
    ) -> None:
        steps = Epilogue(shift=None if bias is None else bias.contiguous())
        team.run(self.forward_task(shape, x, weight, steps, output, keep=False))

    def has_data_gradient(self, shape: Shape) -> bool:
        """Return whether this kernel can compute the input's gradient for a shape.

        It convolves the output's gradient with mirrored filters, once for each offset within a
        stride.
        """
        stride, _, dilation, _ = shape.geometry
        return max(stride) == 1 or (max(stride) == 2 and max(dilation) == 1)

    def data_gradient(
        self, shape: Shape, gradient: Tensor, weight: Tensor, gate: Tensor | None, output: Tensor
    ) -> None:
        if not self.has_data_gradient(shape):
            raise InputError(f"the compiled {self.name} has no data gradient for {shape}")
        gradient = _usable(gradient, gate)
        if max(shape.geometry.stride) > 1:
            _strided_data_gradient(
                shape, operands.images(gradient, shape.output, gate), weight, output
            )
            return
        weight, layout = _packable(weight)
        threads = team.threads_for(shape.multiply_adds)
        planned = _planned(self, shape, layout, threads, True)[0]
        job = type(planned).from_buffer_copy(planned)
        job.input = operands.images(gradient, shape.output, gate)
        job.filters.data = operands.dense(weight, shape.weight, layout)
        job.finish = Epilogue().checked(shape.input)
        job.output = operands.dense(output, shape.input)
        team.run(KernelTask(job, threads))

    def filter_gradient(
        self, shape: Shape, gradient: Tensor, x: Tensor, gate: Tensor | None, wants_bias: bool
    ) -> tuple[Tensor, Tensor | None]:
        """Return the gradients of the weight, channels-last, and of the bias.

        Winograd falls back to im2col if it has mixed values of very different sizes, or if the
        image has one row or column, so that some taps meet only the padding.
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
            operands.window(shape),
            operands.dense(d_weight, shape.weight),
            operands.dense(d_bias, shape.weight[:1], IN_ORDER),
            operands.dense(is_uneven, (1,), IN_ORDER, torch.int64),
            is_planar,
            *plans.filter_gradient(problem, self.tiles),
        )
        team.run(KernelTask(job, threads))
        if is_uneven:
            return IM2COL.filter_gradient(shape, gradient, x, gate, wants_bias)
        return d_weight, d_bias


def _strided_data_gradient(
    shape: Shape, gradient: jobs.Images, weight: Tensor, output: Tensor
) -> None:
    """Write the input's gradient of a strided convolution into ``output``.

    Input pixels that are a stride apart meet the same taps, so each such set of pixels is a smaller
    convolution.
    """
    (down, across), (above, left), _, _ = shape.geometry
    weight = pixels.channels_last(weight.detach())
    operands.dense(output, shape.input)
    for y, x in itertools.product(range(down), range(across)):
        part = output[:, :, y::down, x::across]
        taps = weight[:, :, (y + above) % down :: down, (x + left) % across :: across]
        if not (taps.numel() and part.numel()):
            part.zero_()
            continue
        taps = taps.contiguous(memory_format=LAST)
        height, width = taps.shape[2:]
        padding = height - 1 - (y + above) // down, width - 1 - (x + left) // across
        filters = _filters(taps.shape, LAST, mirrored=True)
        filters.data = operands.dense(taps, taps.shape)
        image_stride, _, row_stride, pixel_stride = part.stride()
        sizes, steps = (part.shape[3], part.shape[2]), (pixel_stride, row_stride, image_stride)
        target = jobs.Operand(operands.strided(part, part.shape), 0, 1, sizes, steps)
        window = jobs.Window(height, width, 1, 1, 1, 1, *padding, *part.shape[2:])
        job = jobs.Im2col(
            gradient, filters, window, None, formulas.NO_FINISH, formulas.storing(target)
        )
        team.run(KernelTask(job, team.threads_for(part.numel() * taps.numel() // part.shape[1])))


@lru_cache(maxsize=4096)
def _planned(
    kernel: Kernel, shape: Shape, layout: torch.memory_format, threads: int, mirrored: bool
) -> tuple[ctypes.Structure, jobs.Winograd | None]:
    """Return a job without its pointers, and a second for cached filters if caching would gain.

    With ``mirrored``, the job computes the data gradient.
    """
    kernel.check(shape)
    source, result = (shape.output, shape.input) if mirrored else (shape.input, shape.output)
    fields = (
        jobs.Images(None, None, source[0], *source[2:], source[1]),
        _filters(shape.weight, layout, mirrored),
        operands.mirrored_window(shape) if mirrored else operands.window(shape),
    )
    if plans.PATCHES in kernel.tiles:
        return jobs.Im2col(*fields), None
    job = jobs.Winograd(*fields)
    problem = _problem(shape, result, source[1], threads)
    usual = plans.convolution(problem, kernel.tiles)
    for_kept = plans.with_kept_filters(problem, usual)
    return _with_plan(job, usual), None if for_kept is None else _with_plan(job, for_kept)


def _with_plan(template: jobs.Winograd, plan: plans.ConvolutionPlan) -> jobs.Winograd:
    job = jobs.Winograd.from_buffer_copy(template)
    for name, value in plan._asdict().items():
        setattr(job, name, value)
    return job


WINOGRAD = Kernel("winograd", plans.TILES)
IM2COL = Kernel("im2col", (plans.PATCHES,))
