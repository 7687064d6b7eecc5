"""Dropout's masks under ``fuse``: stock's random numbers, bit for bit, but drawn in vectors."""

from __future__ import annotations

import functools

import torch
from torch import Generator, Tensor

from ...kernels._native import bernoulli, library
from .. import state, threads
from .tensors import is_float32

_FEWEST_VALUES = 1 << 13  # fewer are drawn sooner by torch


@functools.cache
def _draws_as_torch_does() -> bool:
    """Whether our kernel draws the same random mask as this build of torch's ``bernoulli_``.

    Some builds use MKL's algorithm, which differs.
    """
    generator = Generator().manual_seed(1)
    ours, stocks = torch.empty(2, _FEWEST_VALUES, dtype=torch.float32, device="cpu")
    after = bernoulli.draw(ours, 0.7, generator.get_state())
    with state.using(None):
        stocks.bernoulli_(0.7, generator=generator)
    return after is not None and ours.equal(stocks) and after.equal(generator.get_state())


def serves(mask: Tensor, chance: float) -> bool:
    """Whether the kernel can fill a mask. It cannot while another thread may be drawing numbers."""
    fits = is_float32(mask) and mask.numel() >= _FEWEST_VALUES and mask.is_contiguous()
    is_able = fits and 0 <= chance <= 1 and library.is_available() and _draws_as_torch_does()
    return is_able and threads.others_are_waiting()


def filled(mask: Tensor, chance: float, generator: Generator | None) -> Tensor | None:
    """Do what ``mask.bernoulli_(chance)`` does, or return None to leave that to torch."""
    generator = generator or torch.default_generator
    if not serves(mask, chance) or generator.device.type != "cpu":
        return None
    before = generator.get_state()
    after = bernoulli.draw(mask, chance, before)
    if after is None or not generator.get_state().equal(before):  # a thread has woken and drawn
        return None
    generator.set_state(after)
    return mask
