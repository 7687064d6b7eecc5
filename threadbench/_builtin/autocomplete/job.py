"""The timed job: one call completes every query."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from threadbench._builtin.autocomplete import beams, files
from threadbench._builtin.autocomplete.pretrained import Language
from threadbench._builtin.backends.onnx_session import Exported, Session
from threadbench._builtin.networks.gpt2 import Decoder
from threadbench._builtin.networks.weights import normal, whole_numbers
from threadbench._errors import InputError, Unsupported, shown
from threadbench._records.schema import Metric
from threadbench._runtimes.reading import PoolInfo, Reading
from threadbench._settings.settings import Settings
from threadbench._workloads.device import Device
from threadbench._workloads.jobs import Job, JobInfo

_PHASE = "forward"
_WARM_QUERIES = 2


@dataclass(frozen=True)
class Decoding:
    """Which model completes the queries, how far, and where the table goes."""

    model: str
    beams: int
    tokens: int
    tsv: str


class Autocomplete(Job):
    """Beam search over a list of queries, on torch or ONNX Runtime."""

    def __init__(self, language: Language, queries: dict[str, str], decoding: Decoding) -> None:
        self._language = language
        self._queries = list(queries.values())
        self._decoding = decoding
        self._decoder = Decoder(language.network)
        self._exported: Exported | None = None
        self._session: Session | None = None
        room = language.network.shape.n_positions - decoding.tokens
        for place, query in queries.items():
            if (length := len(language.encode(query))) > room:
                raise InputError(
                    f"{place}: {shown(query)} is too long: it has {length:,} tokens,"
                    f" and {max(0, room):,} fit before {decoding.tokens} new ones"
                )

    def info(self) -> JobInfo:
        return JobInfo((_PHASE,), on_gpu=True, is_model=True)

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
        cache = self._cache(2, 5)
        vocabulary = self._language.network.shape.vocab_size
        example = (whole_numbers(vocabulary, 2, 3), *cache)
        free = [(0, 1), *[(0, 2)] * len(cache)]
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
            outputs: list[Tensor] = self._decoder(*inputs)
        self.device.wait()
        return outputs

    def complete(self, query: str) -> tuple[beams.Completion, list[str]]:
        language = self._language
        decoding = self._decoding
        ids = torch.tensor([language.encode(query)], device=self._place)
        completion = beams.search(
            self.step, ids, self._empty, decoding.beams, decoding.tokens, language.end
        )
        return completion, [language.decode(each) for each in completion.suggestions]

    def warm(self, loops: int) -> None:
        for query in self._queries[:_WARM_QUERIES] * loops:
            self.complete(query)

    def time(self, loops: int) -> tuple[float, ...]:
        before = len(self._latencies)
        for _ in range(loops):
            self._lines = []
            for query in self._queries:
                started = perf_counter()
                completion, texts = self.complete(query)
                total = perf_counter() - started
                self._latencies.append(total)
                self._generated += completion.steps
                model, rest = (
                    round(s, 6)
                    for s in (completion.model_seconds, total - completion.model_seconds)
                )
                listed = json.dumps(texts, ensure_ascii=False)
                self._lines.append([query, listed, model, rest, completion.steps, round(total, 6)])
        return (sum(self._latencies[before:]) / loops,)

    def finish_turn(self) -> dict[str, Metric]:
        decoding = self._decoding
        backend = "onnxruntime" if self._exported else "torch"
        run = decoding.model, backend, self.device.name, decoding.beams, decoding.tokens
        files.write_table(decoding.tsv, self._lines, run)
        percentiles = {
            f"p{rank}": Metric(float(np.percentile(self._latencies, rank)), "s", "lower")
            for rank in (50, 90, 99)
        }
        rate = self._generated / sum(self._latencies)
        self._latencies = []
        self._generated = 0
        return percentiles | {"tokens": Metric(rate, "tokens/s", "higher")}

    def observe(self) -> list[Reading]:
        return self._session.observe() if self._session else []

    def pools(self) -> list[PoolInfo]:
        return self._session.pools() if self._session else []
