"""The calls that can be fused, and what each adds to a kernel's Epilogue."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...kernels._native import operands, pixels
from ...kernels._native.operands import Epilogue
from ..eligibility import is_float32


@dataclass
class Step:
    """One call, apart from the images that it is applied to."""

    stage: ClassVar[int]  # a kernel does its steps in this order, and each kind once
    has_fused_gradient: ClassVar[bool] = False

    @property
    def operands(self) -> tuple[Tensor | None, ...]:
        return ()

    def fits(self, images: Tensor) -> bool:
        return True

    def add_to(self, finish: Epilogue) -> None:
        raise NotImplementedError


@dataclass
class Norm(Step):
    """Batch norm in eval mode. It is folded anew on every call, so it is never stale."""

    stage = 0
    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    epsilon: float

    @property
    def operands(self) -> tuple[Tensor | None, ...]:
        return self.mean, self.variance, self.weight, self.bias

    def fits(self, images: Tensor) -> bool:
        sizes = images.shape[1:2]
        return all(t is None or (is_float32(t) and t.shape == sizes) for t in self.operands)

    def add_to(self, finish: Epilogue) -> None:
        scale = (self.variance + self.epsilon).rsqrt_()
        finish.scale = scale if self.weight is None else scale.mul_(self.weight)
        offset = self.mean if finish.shift is None else self.mean - finish.shift
        if self.bias is None:
            finish.shift = (offset * scale).neg_()
        else:
            finish.shift = torch.addcmul(self.bias, offset, scale, value=-1)


@dataclass
class Add(Step):
    """A skip connection."""

    stage = 1
    other: Tensor

    @property
    def operands(self) -> tuple[Tensor | None, ...]:
        return (self.other,)

    def fits(self, images: Tensor) -> bool:
        return is_float32(self.other) and self.other.shape == images.shape

    def add_to(self, finish: Epilogue) -> None:
        finish.residual = pixels.channels_last(self.other)


@dataclass
class Clamp(Step):
    """ReLU6 and hardtanh."""

    stage = 2
    low: float
    high: float

    def fits(self, images: Tensor) -> bool:
        bounds = (self.low, self.high)
        return all(type(each) in (int, float) for each in bounds) and self.low <= self.high

    def add_to(self, finish: Epilogue) -> None:
        finish.low = self.low
        finish.high = self.high


@dataclass
class Relu(Clamp):
    """The one clamp whose gradient the kernels have."""

    has_fused_gradient = True
    low: float = 0
    high: float = math.inf

    def fits(self, images: Tensor) -> bool:
        return True


@dataclass
class MaxPool(Step):
    """The largest of each 2 x 2 pixels. It and a clamp give the same in either order."""

    stage = 2
    has_fused_gradient = True
    rounds_up: bool

    def fits(self, images: Tensor) -> bool:
        is_even = not any(size % 2 for size in images.shape[2:])
        return min(operands.pooled(images.shape)) > 0 and (is_even or not self.rounds_up)

    def add_to(self, finish: Epilogue) -> None:
        finish.pool = True


def can_follow(step: Step, earlier: list[Step]) -> bool:
    for other in earlier:
        is_alike = isinstance(other, MaxPool) == isinstance(step, MaxPool)
        if other.stage > step.stage or (other.stage == step.stage and is_alike):
            return False
    return True


class Application(NamedTuple):
    """A step, applied to images."""

    step: Step
    images: Any
    in_place: bool = False


def _batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> list[Application]:
    if training or running_mean is None or running_var is None or eps <= 0:
        return []
    return [Application(Norm(running_mean, running_var, weight, bias, eps), input)]


def _add(input: Any, other: Any, *more: Any, **others: Any) -> list[Application]:
    if more or others:
        return []
    return [Application(Add(other), input), Application(Add(input), other)]


def _add_in_place(input: Any, other: Any, *more: Any, **others: Any) -> list[Application]:
    return [] if more or others else [Application(Add(other), input, in_place=True)]


def _relu(input: Any, inplace: bool = False) -> list[Application]:
    return [Application(Relu(), input, inplace)]


def _relu6(input: Any, inplace: bool = False) -> list[Application]:
    return [Application(Clamp(0, 6), input, inplace)]


def _hardtanh(
    input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> list[Application]:
    return [Application(Clamp(min_val, max_val), input, inplace)]


def _is_all(value: Any, number: int) -> bool:
    return value in (number, (number,), [number], (number, number), [number, number])


def _max_pool(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> list[Application]:
    halves = _is_all(kernel_size, 2) and (stride in (None, (), []) or _is_all(stride, 2))
    is_plain = _is_all(padding, 0) and _is_all(dilation, 1) and not return_indices
    return [Application(MaxPool(ceil_mode), input)] if halves and is_plain else []


# For each function, the ways in which a call of it can be read as a step.
READINGS: dict[Any, Callable[..., list[Application]]] = {
    functional.batch_norm: _batch_norm,
    **dict.fromkeys([torch.add, Tensor.add, Tensor.__add__, Tensor.__radd__], _add),
    **dict.fromkeys([Tensor.add_, Tensor.__iadd__], _add_in_place),
    **dict.fromkeys([functional.relu, torch.relu, Tensor.relu], _relu),
    **dict.fromkeys([torch.relu_, Tensor.relu_], partial(_relu, inplace=True)),
    functional.relu6: _relu6,
    functional.hardtanh: _hardtanh,
    **dict.fromkeys([functional.max_pool2d, torch.max_pool2d], _max_pool),
}
