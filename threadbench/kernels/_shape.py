"""A convolution's sizes, checked."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from .._errors import InputError, unknown
from .._settings.values import count

Sizes = tuple[int, ...]
_LARGEST = 2**31


class Geometry(NamedTuple):
    """The stride, padding, dilation and groups of a convolution."""

    stride: Sizes
    padding: Sizes
    dilation: Sizes
    groups: int


@dataclass(frozen=True)
class Shape:
    """One convolution's checked sizes."""

    input: Sizes  # batch, channels, then the spatial axes
    weight: Sizes  # filters, channels of a group, then the kernel
    geometry: Geometry

    @property
    def kernel(self) -> Sizes:
        return self.weight[2:]

    @cached_property
    def reach(self) -> Sizes:
        """How many input positions the kernel spans along each axis."""
        return tuple(
            step * (size - 1) + 1
            for step, size in zip(self.geometry.dilation, self.kernel, strict=True)
        )

    @cached_property
    def output(self) -> Sizes:
        axes = zip(
            self.input[2:], self.geometry.padding, self.reach, self.geometry.stride, strict=True
        )
        return (
            self.input[0],
            self.weight[0],
            *((size + 2 * pad - reach) // step + 1 for size, pad, reach, step in axes),
        )

    @cached_property
    def multiply_adds(self) -> int:
        return math.prod(self.output) * math.prod(self.weight[1:])


def _per_axis(name: str, value: Any, axes: int, least: int) -> Sizes:
    given = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if len(given) not in (1, axes):
        raise InputError(f"{name} {given} needs 1 or {axes} values, one for each spatial axis")
    return tuple(count(name, each, _LARGEST, least) for each in given) * (axes // len(given))


def same_padding(weight: Sizes, dilation: Any) -> Sizes:
    """The padding, both sides together, that keeps each axis's size."""
    steps = _per_axis("dilation", dilation, len(weight) - 2, 1)
    return tuple(step * (size - 1) for step, size in zip(steps, weight[2:], strict=True))


@lru_cache(maxsize=1024, typed=True)
def _checked(
    x: Sizes, weight: Sizes, stride: Any, padding: Any, dilation: Any, groups: Any
) -> Shape:
    both = f"input {x} and weight {weight}"
    axes = len(weight) - 2
    if not 1 <= axes <= 3 or len(x) != len(weight):
        raise InputError(
            f"{both} must both have 3, 4 or 5 axes: (N, C, *size) and (O, C/groups, *kernel)"
        )
    stride = _per_axis("stride", stride, axes, 1)
    groups = count("groups", groups, _LARGEST)
    if isinstance(padding, str):
        if padding not in ("valid", "same"):
            raise unknown("padding", padding, ("valid", "same"))
        total = same_padding(weight, dilation) if padding == "same" else (0,)
        if padding == "same" and (max(stride) > 1 or any(each % 2 for each in total)):
            raise InputError(
                "padding='same' needs stride 1 and an odd kernel:"
                f" these are {stride} and {weight[2:]}"
            )
        padding = [each // 2 for each in total]
    geometry = Geometry(
        stride,
        _per_axis("padding", padding, axes, 0),
        _per_axis("dilation", dilation, axes, 1),
        groups,
    )
    if x[1] != weight[1] * groups or weight[0] % groups:
        raise InputError(
            f"{both} do not fit with groups={groups}:"
            f" the input needs {weight[1] * groups} channels,"
            " and the filters must divide among the groups"
        )
    shape = Shape(x, weight, geometry)
    if min(shape.kernel) < 1 or min(shape.output[2:]) < 1:
        raise InputError(
            f"{both} do not fit: the kernel spans {shape.reach}, and must lie in the padded input"
        )
    return shape


def _hashable(option: Any) -> Any:
    is_already = isinstance(option, (tuple, int, str)) or not isinstance(option, Iterable)
    return option if is_already else tuple(option)


def checked(x: Sizes, weight: Sizes, *options: Any) -> Shape:
    """Validate a convolution's sizes and return its ``Shape``.

    ``options`` are the stride, padding, dilation and groups, as torch takes them.
    """
    return _checked(x, weight, *map(_hashable, options))


def sizes(name: str, given: Any) -> Sizes:
    if not isinstance(given, Iterable):
        raise TypeError(f"{name} must be a shape, such as (8, 3, 32, 32), not {given!r}")
    if getattr(given, "ndim", 1) != 1:
        raise TypeError(f"{name} must be a shape, not an array: pass its .shape")
    return tuple(count(name, each, 2**62, least=0) for each in given)
