"""VGG (Simonyan and Zisserman, 2014), configurations A, B, D and E."""

from __future__ import annotations

from torch import nn

_WIDTHS = (64, 128, 256, 512, 512)
_CONVOLUTIONS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


def network(depth: int, dropout: float = 0.5) -> nn.Sequential:
    layers: list[nn.Module] = []
    channels = 3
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
    total = 0
    channels = 3
    for width, repeats in zip(_WIDTHS, _CONVOLUTIONS[depth], strict=True):
        total += 9 * image * image * width * (channels + (repeats - 1) * width)
        channels = width
        image = image // 2
    return total + 4096 * (channels * 7 * 7 + 4096 + 1000)
