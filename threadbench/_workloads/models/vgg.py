"""VGG (Simonyan and Zisserman, 2014), configurations A, B, D and E."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from threadbench._settings.knobs import count
from threadbench._workloads.api import workload
from threadbench._workloads.model import Model

if TYPE_CHECKING:
    import torch

_WIDTHS = (64, 128, 256, 512, 512)
_CONVOLUTIONS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def network(depth: int, dropout: float = 0.5) -> torch.nn.Sequential:
    """The layers, on the meta device."""
    import torch
    from torch import nn

    layers: list[nn.Module] = []
    channels = 3
    with torch.device("meta"):
        for width, repeats in zip(_WIDTHS, _CONVOLUTIONS[depth], strict=True):
            for _ in range(repeats):
                layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
                channels = width
            layers.append(nn.MaxPool2d(2))
        layers += [nn.AdaptiveAvgPool2d(7), nn.Flatten()]
        for features in (channels * 7 * 7, 4096):
            layers += [nn.Linear(features, 4096), nn.ReLU(inplace=True), nn.Dropout(dropout)]
        return nn.Sequential(*layers, nn.Linear(4096, 1000))


def multiply_adds(depth: int, image: int) -> int:
    total, channels = 0, 3
    for width, repeats in zip(_WIDTHS, _CONVOLUTIONS[depth], strict=True):
        total += 9 * image * image * width * (channels + (repeats - 1) * width)
        channels, image = width, image // 2
    return total + 4096 * (channels * 7 * 7 + 4096 + 1000)


@lru_cache(maxsize=1)  # every batch size of a sweep uses the same 500 MB of weights
def _with_weights(depth: int, dropout: float) -> torch.nn.Module:
    from threadbench._workloads.models.weights import randomised

    return randomised(network(depth, dropout))


def _workload(depth: int) -> Callable[..., Model]:
    def vgg(batch: int = 32, image: int = 224, dropout: float = 0.5) -> Model:
        from threadbench._workloads.models.weights import images, sum_of_squares

        inputs = images(batch, count("image", image, most=8192, least=32))
        flops = 2 * batch * multiply_adds(depth, image)
        module = _with_weights(depth, dropout)
        return Model(module, inputs, sum_of_squares, independent_samples=True, flops=flops)

    vgg.__name__ = vgg.__qualname__ = f"vgg{depth}"
    vgg.__doc__ = f"VGG-{depth} image classifier"
    return workload(vgg)


vgg11, vgg13, vgg16, vgg19 = map(_workload, _CONVOLUTIONS)
