"""GPT-2 (Radford et al., 2019), with a key-value cache. Its weights have the published names."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from threadbench._builtin.networks.weights import with_gain

_DROPOUT = 0.1


class Gpt2Size(NamedTuple):
    """A GPT-2's sizes, named as in its configuration file."""

    n_layer: int = 12
    n_embd: int = 768
    n_head: int = 12
    n_positions: int = 1024
    vocab_size: int = 50_257
    layer_norm_epsilon: float = 1e-5


def _linears(**sizes: tuple[int, int]) -> nn.ModuleDict:
    return nn.ModuleDict({name: with_gain(nn.Linear(*size), 0.4) for name, size in sizes.items()})


class _DecoderLayer(nn.Module):
    """One decoder layer: causal attention, then two dense layers."""

    def __init__(self, shape: Gpt2Size) -> None:
        super().__init__()
        width = shape.n_embd
        self.heads = shape.n_head
        self.ln_1, self.ln_2 = (nn.LayerNorm(width, shape.layer_norm_epsilon) for _ in "12")
        self.attn = _linears(c_attn=(width, 3 * width), c_proj=(width, width))
        self.mlp = _linears(c_fc=(width, 4 * width), c_proj=(4 * width, width))
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, x: Tensor, past: list[Tensor], mask: Tensor | None) -> list[Tensor]:
        parts = self.attn["c_attn"](self.ln_1(x)).unflatten(2, (3, self.heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4)
        if past:
            key = torch.cat([past[0], key], 2)
            value = torch.cat([past[1], value], 2)
        attended = functional.scaled_dot_product_attention(
            query, key, value, mask, _DROPOUT * self.training, is_causal=mask is None
        )
        x = x + self.dropout(self.attn["c_proj"](attended.transpose(1, 2).flatten(2)))
        wide = functional.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh")
        return [x + self.dropout(self.mlp["c_proj"](wide)), key, value]


class Gpt2(nn.Module):
    """GPT-2. A cache is each layer's keys and then its values, as (batch, heads, tokens, width)."""

    def __init__(self, shape: Gpt2Size) -> None:
        super().__init__()
        self.shape = shape
        self.wte = nn.Embedding(shape.vocab_size, shape.n_embd)
        self.wpe = nn.Embedding(shape.n_positions, shape.n_embd)
        self.h = nn.ModuleList(_DecoderLayer(shape) for _ in range(shape.n_layer))
        self.ln_f = nn.LayerNorm(shape.n_embd, shape.layer_norm_epsilon)
        self.dropout = nn.Dropout(_DROPOUT)

    def _hidden(self, ids: Tensor, past: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        known = past[0].shape[2] if past else 0
        every = torch.arange(known + ids.shape[1], device=ids.device)
        new = torch.arange(ids.shape[1], device=ids.device) + known
        mask = every <= new.unsqueeze(1) if past else None
        x = self.dropout(self.wte(ids) + self.wpe(new))
        cache = []
        for at, block in enumerate(self.h):
            x, *own = block(x, past[2 * at : 2 * at + 2], mask)
            cache += own
        return self.ln_f(x), cache

    def forward(self, ids: Tensor, past: list[Tensor]) -> Tensor:
        """Return each token's logits, or in training each token's loss.

        A whole batch's logits take gigabytes.
        """
        logits = functional.linear(self._hidden(ids, past)[0], self.wte.weight)
        if not self.training:
            return logits
        following = ids.roll(-1, 1).flatten()
        losses = functional.cross_entropy(logits.float().flatten(0, 1), following, reduction="none")
        return losses.view(ids.shape)

    def cache_shape(self, batch: int, tokens: int) -> tuple[int, ...]:
        return batch, self.shape.n_head, tokens, self.shape.n_embd // self.shape.n_head


class Decoder(nn.Module):
    """One step of generation: from ids and a cache to the next token's logits and the new cache."""

    def __init__(self, network: Gpt2) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Tensor, *past: Tensor) -> list[Tensor]:
        hidden, cache = self.network._hidden(ids, list(past))
        return [functional.linear(hidden[:, -1], self.network.wte.weight), *cache]
