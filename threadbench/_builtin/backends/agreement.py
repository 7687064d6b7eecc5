"""Checking a backend's output against torch's, before anything is timed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from threadbench._errors import Unsupported
from threadbench._workloads.passes import call, evaluating, tensors

_TOLERANCE = 1e-3  # of the output's norm
_COARSE_TOLERANCE = 5e-2  # for 16 bits, and for a GPU, which may use TF32


class Mismatch(Exception):
    """A backend's output is not torch's."""


def reference(module: torch.nn.Module, inputs: Any) -> list[Tensor]:
    with torch.no_grad(), evaluating(module):
        return tensors(call(module, inputs))


def check(
    backend: str, outputs: Sequence[Tensor], expected: Sequence[Tensor], device: str = "cpu"
) -> None:
    shapes = [[tuple(each.shape) for each in side] for side in (outputs, expected)]
    if shapes[0] != shapes[1] or not expected:
        raise Mismatch(f"{backend} gave tensors of {shapes[0]}, and torch of {shapes[1]}")
    for mine, theirs in zip(outputs, expected, strict=True):
        is_coarse = device != "cpu" or (theirs.is_floating_point() and theirs.element_size() < 4)
        mine = mine.cpu().double()
        theirs = theirs.cpu().double()
        # A mask's infinities agree when they are equal. NaN agrees with nothing.
        apart = (mine - theirs).masked_fill(mine == theirs, 0).norm()
        error = float(apart / theirs.nan_to_num(0, 0, 0).norm().clamp(min=1e-30))
        if not error <= (_COARSE_TOLERANCE if is_coarse else _TOLERANCE):
            raise Mismatch(f"the output of {backend} is off torch's by {error:.2g} of its norm")


def refuse_16_bits(backend: str, module: torch.nn.Module, *dtypes: torch.dtype) -> None:
    for weight in module.parameters():
        if weight.dtype in dtypes:
            raise Unsupported(f"{backend} is not run in {str(weight.dtype).removeprefix('torch.')}")
