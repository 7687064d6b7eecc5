"""Wide & Deep (Cheng et al., 2016), at the size used for click prediction."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from threadbench._workloads.networks.chains import dense

DENSE, WIDE, DEEP, ROWS = 13, 2, 26, 3_200_000
WIDTHS = (DENSE + 16 * DEEP, *[1024] * 7, 1)


class WideDeep(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.wide, self.deep = nn.Embedding(ROWS, 1), nn.Embedding(ROWS, 16)
        self.tower = dense(*WIDTHS)

    def forward(self, numbers: Tensor, wide: Tensor, deep: Tensor) -> Tensor:
        features = torch.cat([self.deep(deep).flatten(1), numbers], 1)
        logits: Tensor = self.tower(features) + self.wide(wide).sum(1)
        return logits
