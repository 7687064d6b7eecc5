"""The timed job: one call completes every query."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from threadbench._errors import InputError, Unsupported, shown
from threadbench._records.schema import Metric, Runtime
from threadbench._settings.settings import Settings
from threadbench._workloads.autocomplete import beams, files
from threadbench._workloads.autocomplete.pretrained import Language
from threadbench._workloads.backends.onnx_session import Exported, Session
from threadbench._workloads.device import Device
from threadbench._workloads.jobs import Job, Offer
from threadbench._workloads.networks.gpt2 import Decoder
from threadbench._workloads.networks.weights import normal, whole_numbers

_PHASE = "forward"
_WARM_QUERIES = 2


@dataclass(frozen=True)
class Request:
    model: str
    beams: int
    tokens: int
    tsv: str


class Autocomplete(Job):
    def __init__(self, language: Language, queries: dict[str, str], request: Request) -> None:
        self._language, self._queries, self._request = language, list(queries.values()), request
        self._decoder = Decoder(language.network)
        self._exported: Exported | None = None
        self._session: Session | None = None
        room = language.network.shape.n_positions - request.tokens
        for place, query in queries.items():
            if (length := len(language.encode(query))) > room:
                raise InputError(
                    f"{place}: {shown(query)} is too long: it has {length:,} tokens,"
                    f" and {max(0, room):,} fit before {request.tokens} new ones"
                )

    def offer(self) -> Offer:
        return Offer((_PHASE,), on_gpu=True, is_model=True)

    def work(self) -> dict[str, tuple[float | None, ...]]:
        return {_PHASE: (len(self._queries),)}

    def _cache(self, batch: int, tokens: int) -> list[Tensor]:
        network = self._language.network
        size = network.cache_shape(batch, tokens)
        return [normal(*size, seed=n) for n in range(2 * network.shape.n_layer)]

    def on_backend(self, name: str) -> Job:
        if name != "onnxruntime":
            raise Unsupported(f"gpt2_autocomplete runs on torch and onnxruntime, not on {name}")
        # An export takes the sizes 0 and 1 for constants, so the example has neither.
        cache, vocabulary = self._cache(2, 5), self._language.network.shape.vocab_size
        example, free = (whole_numbers(vocabulary, 2, 3), *cache), [(0, 1), *[(0, 2)] * len(cache)]
        self._exported = Exported(self._decoder.cpu().eval(), example, free)
        return self

    @contextlib.contextmanager
    def prepared(self, settings: Settings, device: Device) -> Iterator[None]:
        self.device = device
        self._latencies: list[float] = []
        self._generated = 0
        self._session = self._exported.session(settings, device.name) if self._exported else None
        self._place = "cpu" if self._session else device.name
        self._decoder.to(self._place).eval()
        self._empty = [each.to(self._place) for each in self._cache(1, 0)]
        try:
            yield
        finally:
            self._session = None

    def step(self, inputs: list[Tensor]) -> list[Tensor]:
        if self._session:
            return self._session.run(inputs)
        with torch.no_grad():
            found: list[Tensor] = self._decoder(*inputs)
        self.device.wait()
        return found

    def complete(self, query: str) -> tuple[beams.Found, list[str]]:
        language, request = self._language, self._request
        ids = torch.tensor([language.encode(query)], device=self._place)
        found = beams.search(
            self.step, ids, self._empty, request.beams, request.tokens, language.end
        )
        return found, [language.decode(each) for each in found.suggestions]

    def warm(self, loops: int) -> None:
        for query in self._queries[:_WARM_QUERIES] * loops:
            self.complete(query)

    def time(self, loops: int) -> tuple[float, ...]:
        before = len(self._latencies)
        for _ in range(loops):
            self._lines = []
            for query in self._queries:
                started = perf_counter()
                found, texts = self.complete(query)
                total = perf_counter() - started
                self._latencies.append(total)
                self._generated += found.steps
                model, rest = (
                    round(s, 6) for s in (found.model_seconds, total - found.model_seconds)
                )
                listed = json.dumps(texts, ensure_ascii=False)
                self._lines.append([query, listed, model, rest, found.steps, round(total, 6)])
        return (sum(self._latencies[before:]) / loops,)

    def finish_turn(self) -> dict[str, Metric]:
        request, backend = self._request, "onnxruntime" if self._exported else "torch"
        run = request.model, backend, self.device.name, request.beams, request.tokens
        files.write_table(request.tsv, self._lines, run)
        found = {
            f"p{rank}": Metric(float(np.percentile(self._latencies, rank)), "s", "lower")
            for rank in (50, 90, 99)
        }
        rate = self._generated / sum(self._latencies)
        self._latencies, self._generated = [], 0
        return found | {"tokens": Metric(rate, "tokens/s", "higher")}

    def observe(self) -> list[dict[str, Any]]:
        return self._session.observe() if self._session else []

    def runtimes(self) -> list[Runtime]:
        return self._session.runtimes() if self._session else []
