"""Wide & Deep (Cheng et al., 2016), at the size used for click prediction."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from threadbench._builtin.networks.chains import dense

DENSE = 13
WIDE = 2
DEEP = 26
ROWS = 3_200_000
WIDTHS = (DENSE + 16 * DEEP, *[1024] * 7, 1)


class WideDeep(nn.Module):
    """A recommender: a wide linear part beside embeddings and dense layers."""

    def __init__(self) -> None:
        super().__init__()
        self.wide = nn.Embedding(ROWS, 1)
        self.deep = nn.Embedding(ROWS, 16)
        self.tower = dense(*WIDTHS)

    def forward(self, numbers: Tensor, wide: Tensor, deep: Tensor) -> Tensor:
        features = torch.cat([self.deep(deep).flatten(1), numbers], 1)
        logits: Tensor = self.tower(features) + self.wide(wide).sum(1)
        return logits
