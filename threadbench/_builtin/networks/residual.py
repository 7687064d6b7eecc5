"""ResNet-50 v1.5 (He, 2015), ResNeXt-50 (Xie, 2016) and MobileNetV2 (Sandler, 2018)."""

from __future__ import annotations

from torch import Tensor, nn

from threadbench._builtin.networks.weights import with_gain

_BRANCH_GAIN = 0.3  # or each block would double the variance of the sum


def _conv(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, gain: float = 1.0
) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [conv, with_gain(nn.BatchNorm2d(outputs), gain)]


def _head(features: int, dropout: float = 0.0) -> list[nn.Module]:
    dropped = [nn.Dropout(dropout)] * bool(dropout)
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), *dropped, nn.Linear(features, 1000)]


class _Sum(nn.Module):
    """A residual block: a body plus its shortcut."""

    def __init__(self, branch: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)
        self.shortcut = nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.branch(x)
        total += self.shortcut(x)
        return total


def resnet(groups: int = 1, group_width: int = 64) -> nn.Sequential:
    layers = [*_conv(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for stage, blocks in enumerate((3, 4, 6, 3)):
        middle = groups * group_width << stage
        outputs = 256 << stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            branch = [
                *(*_conv(channels, middle, 1), nn.ReLU(inplace=True)),
                *(*_conv(middle, middle, 3, stride, groups), nn.ReLU(inplace=True)),
                *_conv(middle, outputs, 1, gain=_BRANCH_GAIN),
            ]
            shortcut = [] if block else _conv(channels, outputs, 1, stride)
            layers += [_Sum(branch, shortcut), nn.ReLU(inplace=True)]
            channels = outputs
    return nn.Sequential(*layers, *_head(channels))


def mobilenet_v2() -> nn.Sequential:
    layers = [*_conv(3, 32, 3, 2), nn.ReLU6(inplace=True)]
    channels = 32
    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for stage, (outputs, blocks, stride) in enumerate(stages):
        for block in range(blocks):
            wide = channels * (6 if stage else 1)
            branch = [*_conv(channels, wide, 1), nn.ReLU6(inplace=True)] if stage else []
            branch += [*_conv(wide, wide, 3, 1 if block else stride, wide), nn.ReLU6(inplace=True)]
            branch += _conv(wide, outputs, 1, gain=_BRANCH_GAIN if block else 0.7)
            layers += [_Sum(branch, [])] if block else branch
            channels = outputs
    layers += [*_conv(channels, 1280, 1), nn.ReLU6(inplace=True)]
    return nn.Sequential(*layers, *_head(1280, dropout=0.2))
