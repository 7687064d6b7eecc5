"""Drawing the values of ``bernoulli_`` from a copy of the state of one of torch's generators."""

from __future__ import annotations

import ctypes
import math

import torch
from torch import Tensor

from . import jobs, operands, team

_WORDS = 624


class _Twister(ctypes.Structure):
    """The Mersenne Twister state at the start of what ``Generator.get_state`` returns.

    torch keeps this layout for the sake of old checkpoints.
    """

    _fields_ = (
        ("seed", ctypes.c_uint64),
        ("left", ctypes.c_int32),  # one more than the words that are unused
        ("is_seeded", ctypes.c_int32),
        ("next", ctypes.c_uint64),
        ("words", ctypes.c_uint64 * _WORDS),
    )


def draw(output: Tensor, chance: float, state: Tensor) -> Tensor | None:
    """Fill a contiguous float32 tensor with ones and zeros, and return the generator's new state.

    The result is None, with nothing drawn, if ``state`` is not that of a Mersenne Twister.
    """
    if state.numel() < ctypes.sizeof(_Twister):
        return None
    after = state.clone()
    address = operands.address(after, (len(after),), len(after), torch.uint8)
    twister = _Twister.from_address(address)
    used, count = _WORDS + 1 - twister.left, output.numel()
    if not (0 < used <= _WORDS and (twister.next == used or used == _WORDS)):
        return None
    job = jobs.Bernoulli(
        address + _Twister.words.offset,
        operands.dense(output, tuple(output.shape), operands.IN_ORDER),
        used,
        count,
        math.ceil(chance * 2**53),
    )
    team.run(team.KernelTask(job, 1, (after, output)))
    twister.next = (used + 2 * count - 1) % _WORDS + 1
    twister.left = _WORDS + 1 - twister.next
    return after
