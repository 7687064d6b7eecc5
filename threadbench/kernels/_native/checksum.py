"""A hash of a weight's content."""

from __future__ import annotations

import torch
from torch import Tensor

from . import jobs, operands, team

_VALUES_IN_A_PIECE = 1 << 17
_WORK_FOR_A_VALUE = 8  # reading one from memory takes as long as this many multiply-adds


def _has_no_gaps(tensor: Tensor) -> bool:
    axes = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor.permute(axes).is_contiguous()


def checksum(weight: Tensor) -> list[int] | None:
    """Return the hashes of a weight's content, or None if the tensor has gaps in its memory.

    The result does not depend on the number of threads.
    """
    if not (weight.is_contiguous() or _has_no_gaps(weight)):
        return None
    count = weight.numel()
    pieces = -(-count // _VALUES_IN_A_PIECE)
    hashes = torch.empty(pieces, dtype=torch.int64, device="cpu")
    job = jobs.Checksum(
        operands.address(weight, weight.shape, count),
        operands.dense(hashes, (pieces,), operands.IN_ORDER, torch.int64),
        count,
        pieces,
    )
    team.run(team.KernelTask(job, team.threads_for(_WORK_FOR_A_VALUE * count)))
    return hashes.tolist()
