"""Inception v3 (Szegedy et al., 2015), without the auxiliary head."""

from __future__ import annotations

import torch
from torch import Tensor, nn

# A convolution: its filters and kernel. With a stride as well, it has no padding.
Step = tuple[int, int | tuple[int, int]] | tuple[int, int, int]


class _ParallelBranches(nn.Module):
    """Branches on one input, joined along the channels."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], 1)


def _chain(channels: int, *steps: Step) -> nn.Sequential:
    layers: list[nn.Module] = []
    for filters, kernel, *stride in steps:
        size = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = (0, 0) if stride else (size[0] // 2, size[1] // 2)
        conv = nn.Conv2d(channels, filters, size, max(stride, default=1), padding, bias=False)
        layers += [conv, nn.BatchNorm2d(filters, eps=1e-3), nn.ReLU(inplace=True)]
        channels = filters
    return nn.Sequential(*layers)


def _mixed(channels: int, alone: int, pooled: int, *deep: nn.Module) -> _ParallelBranches:
    pool = nn.Sequential(nn.AvgPool2d(3, 1, 1), _chain(channels, (pooled, 1)))
    return _ParallelBranches(_chain(channels, (alone, 1)), *deep, pool)


def _fine(channels: int, pooled: int) -> _ParallelBranches:
    wide = _chain(channels, (48, 1), (64, 5))
    deep = _chain(channels, (64, 1), (96, 3), (96, 3))
    return _mixed(channels, 64, pooled, wide, deep)


def _factorised(width: int) -> _ParallelBranches:
    row = (width, (1, 7))
    column = (width, (7, 1))
    once = _chain(768, (width, 1), row, (192, (7, 1)))
    return _mixed(768, 192, 192, once, _chain(768, (width, 1), column, row, column, (192, (1, 7))))


def _coarse(channels: int) -> _ParallelBranches:
    def forked(stem: nn.Module) -> nn.Module:
        return nn.Sequential(
            stem, _ParallelBranches(_chain(384, (384, (1, 3))), _chain(384, (384, (3, 1))))
        )

    stems = _chain(channels, (384, 1)), _chain(channels, (448, 1), (384, 3))
    return _mixed(channels, 320, 192, *map(forked, stems))


def network() -> nn.Sequential:
    return nn.Sequential(
        _chain(3, (32, 3, 2), (32, 3, 1), (64, 3)),
        nn.MaxPool2d(3, 2),
        _chain(64, (80, 1), (192, 3, 1)),
        nn.MaxPool2d(3, 2),
        *(_fine(channels, pooled) for channels, pooled in ((192, 32), (256, 64), (288, 64))),
        _ParallelBranches(
            _chain(288, (384, 3, 2)), _chain(288, (64, 1), (96, 3), (96, 3, 2)), nn.MaxPool2d(3, 2)
        ),
        *map(_factorised, (128, 160, 160, 192)),
        _ParallelBranches(
            _chain(768, (192, 1), (320, 3, 2)),
            _chain(768, (192, 1), (192, (1, 7)), (192, (7, 1)), (192, 3, 2)),
            nn.MaxPool2d(3, 2),
        ),
        *map(_coarse, (1280, 2048)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(2048, 1000),
    )
