"""Networks with no branch: AlexNet (Krizhevsky, 2014), a small CNN and dense stacks."""

from __future__ import annotations

from itertools import pairwise

from torch import nn


def alexnet() -> nn.Sequential:
    layers: list[nn.Module] = []
    channels = 3
    for width, kernel, pooled in ((64, 11, 1), (192, 5, 1), (384, 3, 0), (256, 3, 0), (256, 3, 1)):
        stride, padding = (4, 2) if channels == 3 else (1, kernel // 2)
        layers += [nn.Conv2d(channels, width, kernel, stride, padding), nn.ReLU(inplace=True)]
        layers += [nn.MaxPool2d(3, 2)] * pooled
        channels = width
    layers.append(nn.Flatten())
    for features in (channels * 6 * 6, 4096):
        layers += [nn.Dropout(), nn.Linear(features, 4096), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(4096, 1000))


def dense(*widths: int) -> nn.Sequential:
    """Return a stack of linear layers with a ReLU between each two."""
    layers = [(nn.Linear(*ends), nn.ReLU(inplace=True)) for ends in pairwise(widths)]
    return nn.Sequential(*[layer for both in layers for layer in both][:-1])


def small_cnn() -> nn.Sequential:
    layers: list[nn.Module] = []
    for at, kernel in enumerate(((28, 3), (1, 3), (1, 3), (1, 3), (1, 2), (1, 1))):
        layers += [nn.Conv2d(180 if at else 3, 180, kernel), nn.ReLU(inplace=True)]
        layers += [nn.MaxPool2d((1, 2), 2, ceil_mode=True)] * (at in (1, 3))
    return nn.Sequential(*layers, nn.Flatten(), *dense(540, 2048, 2048, 3000))
