"""The worker processes of torch's DataLoaders, which only the knob ``dataloader`` changes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from .patching import intercept

NAME = "dataloader"
_DREW = "a-loader-drew-random-numbers"
_CHECKED_BATCHES = 4


def _random_states() -> bytes:
    import pickle
    import random

    numpy_random = sys.modules.get("numpy.random")
    of_torch = sys.modules["torch"].get_rng_state().tolist()
    return pickle.dumps((random.getstate(), numpy_random and numpy_random.get_state(), of_torch))


class Loaders:
    """The hooks that observe and override the worker count of torch's DataLoaders.

    Only loaders with workers and a map-style dataset are affected, since an iterable dataset may
    split itself among its workers.
    """

    def __init__(self) -> None:
        self.count: int | None = None  # the worker count that replaces each loader's own
        self.folder: str | None = None  # where a worker says that it drew random numbers
        self.workers = 0  # the most workers that any loader has had
        self._is_installed = False
        self._batches = 0

    def install(self, torch: Any) -> None:
        if not self._is_installed:
            self._is_installed = True
            intercept(torch.utils.data.DataLoader, "_get_iterator", self._iterator)
            intercept(torch.utils.data._utils.fetch._MapDatasetFetcher, "fetch", self._fetch)

    def _iterator(self, make: Callable[[Any], Any], loader: Any) -> Any:
        own = loader.num_workers
        if not own or isinstance(loader.dataset, sys.modules["torch"].utils.data.IterableDataset):
            return make(loader)
        loader.num_workers = self.count or own
        self.workers = max(self.workers, loader.num_workers)
        try:
            return make(loader)
        finally:
            loader.num_workers = own

    def _fetch(self, fetch: Callable[..., Any], fetcher: Any, indices: Any) -> Any:
        is_worker = sys.modules["torch"].utils.data.get_worker_info() is not None
        if not (self.folder and is_worker) or self._batches == _CHECKED_BATCHES:
            return fetch(fetcher, indices)
        self._batches += 1
        before = _random_states()
        batch = fetch(fetcher, indices)
        if _random_states() != before:
            open(os.path.join(self.folder, _DREW), "w").close()
        return batch

    def are_random(self) -> bool:
        """Whether a DataLoader's worker has drawn random numbers.

        Each worker has its own random stream, so another worker count would give other samples.
        """
        return bool(self.folder and os.path.exists(os.path.join(self.folder, _DREW)))


loaders = Loaders()
