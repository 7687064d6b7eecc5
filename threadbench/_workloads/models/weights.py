"""Seeded weights and inputs at a scale where activations neither vanish nor overflow."""

from __future__ import annotations

import torch
from torch import Tensor, nn

_STRETCH = 1_000_003  # a prime, so that repeating it lines up with no layer's rows


def _fill_normal(tensor: Tensor, deviation: float, seed: int) -> Tensor:
    """Fill with one repeated stretch of random numbers, far quicker than drawing them all."""
    generator = torch.Generator().manual_seed(seed)
    stretch = torch.randn(min(_STRETCH, tensor.numel()), generator=generator) * deviation
    for part in tensor.view(-1).split(_STRETCH):
        part.copy_(stretch[: len(part)])
    return tensor


def randomised(module: nn.Module) -> nn.Module:
    """A module from the meta device, on the CPU with He-initialised weights."""
    seed = 0
    for layer in module.modules():
        for name, weight in list(layer.named_parameters(recurse=False)):
            seed += 1
            deviation = (2 * len(weight) / weight.numel()) ** 0.5 if weight.dim() > 1 else 0.01
            setattr(
                layer, name, nn.Parameter(_fill_normal(torch.empty(weight.shape), deviation, seed))
            )
    return module


def images(batch: int, side: int) -> Tensor:
    return _fill_normal(torch.empty(batch, 3, side, side), 1.0, seed=0)


def sum_of_squares(output: Tensor) -> Tensor:
    return output.square().sum()
