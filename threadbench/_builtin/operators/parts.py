"""What operator workloads are made of: checked parameters, seeded inputs, and the two passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from threadbench._errors import InputError, shown
from threadbench._runtimes.reading import Reading
from threadbench._settings.values import count
from threadbench._workloads.api import Phase

if TYPE_CHECKING:
    from torch import Tensor

WIDE_FLOATS = ("float32", "float64")
FLOATS = ("float16", *WIDE_FLOATS)
MAX_ELEMENTS = 2**34
LARGEST = 2**31


def sizes(name: str, text: str | int, most_axes: int = 3) -> tuple[int, ...]:
    """Parse a size such as ``56x56`` into (56, 56)."""
    parts = str(text).lower().replace("×", "x").split("x")
    if len(parts) > most_axes or not all(part.strip().isdecimal() for part in parts):
        raise InputError(
            f"{name} {shown(text)} is not a size: write up to {most_axes} numbers, as in 56x56"
        )
    return tuple(count(name, part, LARGEST) for part in parts)


def inputs(*shapes: Sequence[int], dtype: str, device: str) -> list[Tensor]:
    import torch

    kind = getattr(torch, dtype)
    generator = torch.Generator().manual_seed(0)
    for shape in shapes:
        if min(shape) < 1 or math.prod(shape) > MAX_ELEMENTS:
            raise InputError(
                f"a tensor of {tuple(shape)} is not allowed:"
                f" it must have 1 to {MAX_ELEMENTS:,} elements"
            )
    return [torch.randn(tuple(shape), generator=generator).to(device, kind) for shape in shapes]


def passes(
    function: Callable[..., Tensor], operands: Sequence[Tensor], flops: float | None = None
) -> dict[str, Phase]:
    """Return an operator's ``forward`` and ``backward`` phases.

    Without ``flops`` they are rated by the least possible memory traffic: each operand and result
    once, and each gradient once more.
    """
    import torch

    leaves = [operand.detach().requires_grad_() for operand in operands]
    output = function(*leaves)
    gradient = torch.ones_like(output)
    read = sum(operand.nbytes for operand in operands)
    return {
        "forward": Phase(
            lambda: function(*operands), flops=flops, bytes=None if flops else read + output.nbytes
        ),
        "backward": Phase(
            lambda: torch.autograd.grad(output, leaves, gradient, retain_graph=True),
            flops=flops and 2 * flops,
            bytes=None if flops else 2 * read + output.nbytes,
        ),
    }


@dataclass(frozen=True)
class KernelPhase(Phase):
    """A phase that calls threadbench's kernels, and reads back which algorithm and workers ran."""

    knobs: tuple[str, ...] = ()
    is_ours: bool = True  # whether the kernels choose what runs

    def observe(self) -> list[Reading]:
        from threadbench.kernels._native import library
        from threadbench.kernels._threads import last_run

        names = {"conv": "algorithm", "workers": "workers"}
        readings = [
            Reading("kernels", knob, getattr(last_run, names[knob], None)) for knob in self.knobs
        ]
        if self.is_ours and hasattr(last_run, "engine"):
            readings.append(Reading("threadbench", "kernels", library.what_ran([last_run.engine])))
        return readings
