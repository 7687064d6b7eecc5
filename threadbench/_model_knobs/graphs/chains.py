"""Running a chain: a convolution or a batch norm, and the steps that alone use its result.

Each call decides anew how many of the steps a kernel can take. The rest run one by one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...kernels import _torch_private as private
from ...kernels._native import batch_norm, library, operands, pixels, team
from ...kernels._native.operands import IN_ORDER, LAST, Epilogue
from .. import state
from ..knobs import ModelKnobs
from ..operators import conv
from ..operators.conv import ConvCall
from ..operators.tensors import has_layout, is_float32, needs_gradient
from .calls import Call, Kind
from .fused import ConvPlan, FusedBatchNorm, FusedConvolution
from .private_images import PrivateImages, apply, as_stock, can_join, joined


class _Step(NamedTuple):
    """One step of a chain, with its operands. None in ``args`` stands for the previous result."""

    call: Call
    args: Any
    kwargs: dict[str, Any]
    details: dict[str, Any]

    @property
    def is_relu(self) -> bool:
        bounds = self.details.get("low"), self.details.get("high")
        return self.call.kind is Kind.CLAMP and bounds == (0, math.inf)

    @property
    def addend(self) -> Any:
        """The operand that an addition adds to the previous step's result."""
        return self.args[1] if self.args[0] is None else self.args[0]

    def on(self, images: Any) -> Any:
        at = 1 if self.call.kind is Kind.ADD and self.args[0] is not None else 0
        args = (*self.args[:at], images, *self.args[at + 1 :])
        return apply(self.call.function, self.call.in_place, args, self.kwargs)


def usable_knobs() -> ModelKnobs | None:
    """Return the thread's knobs, or None if a hook, mode or tracer would notice fused steps."""
    knobs = state.thread.knobs
    is_watched = private.has_saved_tensor_hooks() or private.has_function_mode()
    is_free = isinstance(knobs, ModelKnobs) and not is_watched and private.is_unobserved()
    return knobs if is_free else None


def _tensor_of(value: Any) -> Any:
    return value.tensor if type(value) is PrivateImages else value


def _norm_fits(details: dict[str, Any], sizes: Sequence[int]) -> bool:
    tensors = [details[name] for name in ("mean", "variance", "weight", "bias")]
    has_statistics = [each is not None for each in tensors[:2]]
    numbers = {type(details["epsilon"]), type(details["momentum"])}
    return (
        numbers <= {int, float}
        and details["epsilon"] > 0
        and (all(has_statistics) or (details["training"] and not any(has_statistics)))
        and all(
            t is None or (is_float32(t) and t.shape == tuple(sizes[1:2]) and t.is_contiguous())
            for t in tensors
        )
    )


def _pool_fits(step: _Step, sizes: Sequence[int]) -> bool:
    is_even = not any(size % 2 for size in sizes[2:])
    return min(sizes[2:]) > 1 and (is_even or step.details["rounds_up"] is False)


def _fold_norm(details: dict[str, Any], finish: Epilogue) -> None:
    """Fold an inference batch norm into an epilogue's scale and shift.

    This is done on every call, so the folded values are never stale.
    """
    scale = (details["variance"] + details["epsilon"]).rsqrt_()
    finish.scale = scale if details["weight"] is None else scale.mul_(details["weight"])
    offset = details["mean"] if finish.shift is None else details["mean"] - finish.shift
    if details["bias"] is None:
        finish.shift = (offset * scale).neg_()
    else:
        finish.shift = torch.addcmul(details["bias"], offset, scale, value=-1)


def _fill_epilogue(
    finish: Epilogue, steps: Sequence[_Step], sizes: tuple[int, ...], is_private: bool
) -> int:
    """Move the leading steps that fit and need no gradient into an epilogue. Return how many."""
    for count, step in enumerate(steps):
        kind, details = step.call.kind, step.details
        if kind is Kind.NORM:
            is_fixed = not details["training"] and _norm_fits(details, sizes)
            if not is_fixed or needs_gradient(details["weight"], details["bias"]):
                return count
            _fold_norm(details, finish)
        elif kind is Kind.ADD:
            other = step.addend
            tensor = _tensor_of(other)
            if not is_float32(tensor) or tensor.shape != sizes or needs_gradient(tensor):
                return count
            if not (can_join(other) if is_private else tensor is other and has_layout(other, LAST)):
                return count
            finish.residual = pixels.channels_last(tensor)
        elif kind is Kind.CLAMP:
            finish.low, finish.high = details["low"], details["high"]
        elif _pool_fits(step, sizes):
            finish.pool = True
        else:
            return count
    return len(steps)


def _finished(images: Tensor, steps: Sequence[_Step], is_private: bool) -> tuple[Tensor, int]:
    """Apply a chain's leading steps to images that are already computed, in one fused pass.

    Return the result and how many steps ran.
    """
    if needs_gradient(images) or not (is_float32(images) and has_layout(images, LAST)):
        return images, 0
    finish = Epilogue()
    count = _fill_epilogue(finish, steps, tuple(images.shape), is_private)
    if not count:
        return images, 0
    output = operands.empty_images(finish.output_sizes(images.shape))
    team.run(pixels.finishing(images, finish, output))
    return output, count


def _trained_steps(steps: Sequence[_Step], sizes: Sequence[int]) -> list[_Step]:
    """Return the leading steps whose gradients the convolution kernels can compute."""
    taken = []
    for step in steps:
        if not (step.is_relu or (step.call.kind is Kind.POOL and _pool_fits(step, sizes))):
            break
        taken.append(step)
    return taken


def _compiled(
    layer: Any, call: ConvCall, steps: Sequence[_Step], is_private: bool, is_x_private: bool
) -> tuple[Tensor, int]:
    x, weight, bias, shape = call
    if not needs_gradient(x, weight, bias):
        finish = Epilogue(shift=None if bias is None else bias.contiguous())
        count = _fill_epilogue(finish, steps, shape.output, is_private)
        return layer.finished(x, weight, shape, finish, keep=True), count
    taken = _trained_steps(steps, shape.output)
    has_relu = any(step.is_relu for step in taken)
    stocks = IN_ORDER if is_private else LAST
    x_layout = LAST if is_x_private else stocks
    plan = ConvPlan(layer, shape, has_relu, len(taken) > has_relu, x_layout, stocks)
    return FusedConvolution.apply(x, weight, bias, plan), len(taken)  # type: ignore[no-untyped-call]


def _convolve(head: _Step, steps: Sequence[_Step]) -> tuple[Any, int]:
    """Run a convolution, fused with as many of the ``steps`` after it as the kernel can take.

    Return the result and how many steps were fused.
    """
    knobs = usable_knobs()
    given, *others = head.args
    is_x_private = type(given) is PrivateImages
    call = knobs and conv.parsed(_tensor_of(given), *others, **head.kwargs)
    if not (knobs and knobs.wants_graphs and call and call.x.dim() == 4 and is_float32(call.x)):
        return as_stock(head.call.function, head.args, head.kwargs), 0
    is_private = can_join(given) and can_join(call.weight)
    is_last = not (is_private or is_x_private) and call.stock_layout() == LAST
    knobs.coverage["memory_format"].note(call.weight, is_private or is_last)
    if not (is_private or is_last):
        return as_stock(head.call.function, head.args, head.kwargs), 0
    steps = steps if knobs.fuses else ()
    algorithm = knobs.algorithm(call)
    if algorithm and algorithm.engine == "compiled":
        output, count = _compiled(algorithm.layer, call, steps, is_private, is_x_private)
    else:  # torch's operator, or ours in its place, follows the layout of its images
        images, weight = joined((given, call.weight)) if is_private else call[:2]
        output = torch.conv2d(images, weight, call.bias, *call.shape.geometry)
        output, count = _finished(output, steps, is_private) if steps else (output, 0)
    knobs.coverage["fuse"].note(call.weight, count > 0)
    return PrivateImages(output) if is_private else output, count


def _normalised_in_training(
    images: Tensor, details: dict[str, Any], steps: Sequence[_Step]
) -> tuple[Tensor, int]:
    options = batch_norm.Options(*(details[x] for x in ("mean", "variance", "momentum", "epsilon")))
    residual, count = None, 0
    for step in steps:
        if step.call.kind is Kind.ADD:
            other = step.addend
            is_alike = type(other) is PrivateImages and other.shape == images.shape
            if not (is_alike and is_float32(other.tensor)):
                break
            residual = other.tensor
        elif step.is_relu or (step.call.kind is Kind.CLAMP and residual is None):
            options = options._replace(low=step.details["low"], high=step.details["high"])
        else:
            break
        count += 1
    weights = details["weight"], details["bias"]
    return FusedBatchNorm.apply(images, residual, *weights, options), count  # type: ignore[no-untyped-call]


def _normalise(head: _Step, steps: Sequence[_Step]) -> tuple[Any, int]:
    """Run a batch norm, fused with as many of the ``steps`` after it as the kernel can take.

    Return the result and how many steps were fused. Our kernel is used in training because torch's
    own batch norm loses precision on channels-last images.
    """
    knobs = usable_knobs()
    given, details = head.args[0], head.details
    if not (knobs and type(given) is PrivateImages and _norm_fits(details, given.shape)):
        return as_stock(head.call.function, head.args, head.kwargs), 0
    images = given.tensor
    if not details["training"]:
        output, count = _finished(images, [head, *steps], True) if knobs.fuses else (images, 0)
        if not count:
            return apply(head.call.function, False, head.args, head.kwargs), 0
        count -= 1
    elif library.is_available() and is_float32(images) and images.numel() > images.shape[1]:
        output, count = _normalised_in_training(images, details, steps if knobs.fuses else ())
    else:
        return as_stock(head.call.function, head.args, head.kwargs), 0
    if count and details["weight"] is not None:
        knobs.coverage["fuse"].note(details["weight"], True)
    return PrivateImages(output), count


def runner(calls: Sequence[Call]) -> Callable[..., Any]:
    """Return the function that runs a chain, given each step's args, kwargs and details."""
    bare = [call._replace(details={}) for call in calls]  # details hold the old graph's nodes
    start = _convolve if calls[0].kind is Kind.CONVOLUTION else _normalise

    def chain(*given: Any) -> Any:
        head, *steps = (_Step(call, *own) for call, own in zip(bare, given, strict=True))
        images, count = start(head, steps)
        for step in steps[count:]:
            images = step.on(images)
        return images

    return chain
