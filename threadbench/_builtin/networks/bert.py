"""BERT base (Devlin et al., 2018), with the head of one task."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from threadbench._builtin.networks.weights import with_gain

VOCABULARY = 30_522
WIDTH = 768
LAYERS = 12
HEADS = 12
_DROPOUT = 0.1


def _linear(inputs: int, outputs: int) -> nn.Module:
    return with_gain(nn.Linear(inputs, outputs), 0.4)  # about the paper's deviation of 0.02


def _norm() -> nn.Module:
    return nn.LayerNorm(WIDTH, eps=1e-12)


class _Layer(nn.Module):
    """One encoder layer: attention, then two dense layers."""

    def __init__(self) -> None:
        super().__init__()
        self.project = _linear(WIDTH, 3 * WIDTH)
        self.merge = _linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(_linear(WIDTH, 4 * WIDTH), nn.GELU(), _linear(4 * WIDTH, WIDTH))
        self.first_norm = _norm()
        self.second_norm = _norm()
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(
            query, key, value, dropout_p=_DROPOUT * self.training
        )
        x = self.first_norm(x + self.dropout(self.merge(attended.transpose(1, 2).flatten(2))))
        output: Tensor = self.second_norm(x + self.dropout(self.feed(x)))
        return output


class Bert(nn.Module):
    """BERT's encoder, with its pooler and heads."""

    def __init__(self, task: str) -> None:
        super().__init__()
        self.task = task
        self.words, self.places, self.segments = (
            nn.Embedding(n, WIDTH) for n in (VOCABULARY, 512, 2)
        )
        self.encoder = nn.Sequential(
            _norm(), nn.Dropout(_DROPOUT), *(_Layer() for _ in range(LAYERS))
        )
        self.two_way = _linear(WIDTH, 2)  # start and end of an answer, a class, or "is next"
        if task != "squad":
            self.pooler = nn.Sequential(_linear(WIDTH, WIDTH), nn.Tanh())
        if task == "pretrain":
            self.transform = nn.Sequential(_linear(WIDTH, WIDTH), nn.GELU(), _norm())
            self.word_bias = nn.Parameter(torch.empty(VOCABULARY))

    def forward(self, ids: Tensor, segments: Tensor, masked: Tensor | None = None) -> list[Tensor]:
        """Return logits, with the classes last. ``masked`` has the places of the words to guess."""
        embedded = self.words(ids) + self.segments(segments) + self.places.weight[: ids.shape[1]]
        hidden = self.encoder(embedded)
        if self.task == "squad":
            return [self.two_way(hidden).transpose(1, 2)]
        output = [self.two_way(self.pooler(hidden[:, 0]))]
        if masked is not None:
            chosen = hidden.gather(1, masked.unsqueeze(2).expand(-1, -1, WIDTH))
            output.append(
                functional.linear(self.transform(chosen), self.words.weight, self.word_bias)
            )
        return output
