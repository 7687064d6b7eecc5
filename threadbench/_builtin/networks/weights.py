"""Seeded weights and inputs at a scale where activations neither vanish nor overflow."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache

import torch
from torch import Tensor, nn

_STRETCH = 1_000_003  # a prime, so that repeating it lines up with no layer's rows
_SMALL = 0.02


def normal(*shape: int, dtype: str = "float32", deviation: float = 1.0, seed: int = 0) -> Tensor:
    """Return a seeded tensor of normally distributed numbers.

    One block of random numbers is repeated, which is far quicker than drawing them all.
    """
    tensor = torch.empty(shape, dtype=getattr(torch, dtype))
    generator = torch.Generator().manual_seed(seed)
    stretch = torch.randn(min(_STRETCH, tensor.numel()), generator=generator) * deviation
    for part in tensor.view(-1).split(_STRETCH):
        part.copy_(stretch[: len(part)])
    return tensor


def whole_numbers(below: int, *shape: int, seed: int = 0) -> Tensor:
    return torch.randint(below, shape, generator=torch.Generator().manual_seed(seed))


def _weight(layer: nn.Module, name: str, shape: torch.Size, dtype: str, seed: int) -> Tensor:
    """Return a layer's initial weight: He initialisation, or ones for a normalisation layer.

    Both are multiplied by the layer's ``gain``, if it has one. Biases and embeddings are small.
    """
    gain = getattr(layer, "gain", 1.0)
    if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm) and name == "weight":
        return torch.full(shape, gain, dtype=getattr(torch, dtype))
    deviation = gain * (2 / shape[1:].numel()) ** 0.5
    if len(shape) == 1 or isinstance(layer, nn.Embedding):
        deviation = _SMALL
    return normal(*shape, dtype=dtype, deviation=deviation, seed=seed)


def with_gain(layer: nn.Module, gain: float) -> nn.Module:
    """Start a layer's weights smaller, as where a branch is added to a running sum."""
    vars(layer)["gain"] = gain
    return layer


@lru_cache(maxsize=1)  # every batch size of a sweep uses the same weights, which may be 500 MB
def built(make: Callable[..., nn.Module], dtype: str, *arguments: Hashable) -> nn.Module:
    built.cache_clear()  # the last model's memory is free before this one needs its own
    with torch.device("meta"):
        module = make(*arguments)
    seed = 0
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.to_empty(device="cpu").to(getattr(torch, dtype)).reset_running_stats()
        for name, weight in list(layer.named_parameters(recurse=False)):
            seed += 1
            setattr(layer, name, nn.Parameter(_weight(layer, name, weight.shape, dtype, seed)))
    return module


def sum_of_squares(output: Tensor) -> Tensor:
    return output.float().square().sum()


def cross_entropy(classes: int, *shape: int) -> Callable[[Tensor], Tensor]:
    """Return a loss function against random labels, for logits whose last axis is the class."""
    labels = whole_numbers(classes, *shape, seed=1).flatten()
    return lambda logits: nn.functional.cross_entropy(logits.float().flatten(0, -2), labels)
