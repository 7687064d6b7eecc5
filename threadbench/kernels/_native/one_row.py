"""A dense layer on one row. It needs no packed copy of the weight."""

from __future__ import annotations

import torch
from torch import Tensor

from . import jobs, operands, team
from .operands import IN_ORDER

_LINE_FLOATS = 16  # two threads do not write to one cache line
_WORK_FOR_A_WEIGHT = 8  # reading one from memory takes as long as this many multiply-adds


def multiply(x: Tensor, weight: Tensor, bias: Tensor | None, is_transposed: bool) -> Tensor:
    """``x @ weight + bias`` if the weight is transposed, and else with ``weight.T``."""
    inputs, outputs = weight.shape if is_transposed else weight.shape[::-1]
    ones = (1,) * (x.dim() - 1)
    output = torch.empty((*ones, outputs), dtype=torch.float32, device="cpu")
    threads = team.threads_for(_WORK_FOR_A_WEIGHT * inputs * outputs)
    job = jobs.OneRow(
        operands.dense(x, (*ones, inputs), IN_ORDER),
        operands.dense(weight, weight.shape, IN_ORDER),
        operands.dense(bias, (outputs,), IN_ORDER),
        operands.dense(output, output.shape, IN_ORDER),
        inputs,
        outputs,
        is_transposed,
        -(-outputs // (threads * _LINE_FLOATS)) * _LINE_FLOATS,
    )
    team.run(team.KernelTask("one_row", job, threads))
    return output
