"""Beam search over a key-value cache."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import torch
from torch import Tensor

Step = Callable[[list[Tensor]], list[Tensor]]  # ids and a cache -> logits and the longer cache


@dataclass(frozen=True)
class Completion:
    """A query's best continuations, and the work that finding them took."""

    suggestions: list[list[int]]  # the best first
    steps: int
    model_seconds: float


def search(
    step: Step, ids: Tensor, cache: list[Tensor], beams: int, tokens: int, end: int
) -> Completion:
    """Find the best continuations of one row of ``ids`` by beam search.

    A suggestion's score is its mean log-probability per token.
    """
    running: list[list[int]] = [[]]
    finished: list[tuple[float, list[int]]] = []
    scores = torch.zeros(1, device=ids.device)
    model_seconds = 0.0
    for length in range(1, tokens + 1):
        started = perf_counter()
        logits, *cache = step([ids, *cache])
        model_seconds += perf_counter() - started
        # Each beam can end in only one way, so twice as many candidates leave enough to go on.
        totals = (logits.float().log_softmax(-1) + scores.unsqueeze(1)).flatten()
        best = totals.topk(min(2 * beams, len(totals)))
        going = []
        for rank, (score, place) in enumerate(zip(*(each.tolist() for each in best), strict=True)):
            beam, token = divmod(place, logits.shape[1])
            if token != end and length < tokens:
                going.append((score, beam, token))
            elif rank < beams:
                finished.append((score / length, [*running[beam], token]))
        finished = sorted(finished, reverse=True)[:beams]
        going = going[:beams]
        if not going or (len(finished) == beams and going[0][0] / length <= finished[-1][0]):
            break
        running = [[*running[beam], token] for _, beam, token in going]
        scores, parents, last = (
            torch.tensor(each, device=ids.device) for each in zip(*going, strict=True)
        )
        ids = last.unsqueeze(1)
        cache = [each.index_select(0, parents) for each in cache]
    return Completion([suggestion for _, suggestion in finished], length, model_seconds)
