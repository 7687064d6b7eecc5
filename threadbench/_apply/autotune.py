"""``autotune``: tuning the live knobs and the model knobs inside a running loop."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any, Generic, Self, TypeVar

from threadbench._launch import models
from threadbench._launch.inside import unused_pools, working_pools
from threadbench._runtimes import gpu, registry
from threadbench._runtimes.thread_owners import idle_among
from threadbench._scopes.parallel import available_threads
from threadbench._scopes.rest import LONGEST_SPIN, let_pools_rest
from threadbench._scopes.scope import Scope
from threadbench._scopes.step_tuner import StepTuner, UnevenSteps
from threadbench._settings.catalogue import KNOBS, MATH_KNOBS
from threadbench._settings.settings import Settings, from_mapping, values
from threadbench._settings.values import Value, spell_all

T = TypeVar("T")
_WARM_UP_STEPS = 3


def _thread_counts() -> list[dict[str, int]]:
    """Return the few changes of thread counts that most often win with the loaded pools."""
    live = [each for each in registry.pools() if KNOBS[each.knob].kind == "live"]
    idle = idle_among([pool.info() for pool in live], working_pools()) | set(unused_pools())
    used = (pool for pool in live if pool.knob in MATH_KNOBS or pool.library not in idle)
    stock = {pool.knob: pool.get() for pool in used}
    budget = available_threads()
    wanted = [dict.fromkeys(stock, budget), dict.fromkeys(stock, 1)]
    # One pool keeps its threads, or half of them, and the others stop competing with it.
    for knob in stock:
        wanted.append(dict.fromkeys(stock, 1) | {knob: min(budget, stock[knob])})
    for share in (2, 4):
        first = {
            knob: max(1, min(budget, stock[knob]) // share)
            for knob in sorted(stock, key="intra_op".__ne__)[:1]
        }
        wanted.append(dict.fromkeys(stock, 1) | first)
    return [{k: count for k, count in each.items() if count < stock[k]} for each in wanted]


def _candidates(offered: Mapping[str, Sequence[Value]]) -> list[Settings]:
    """Return the settings to try, with stock first.

    ``offered`` has the model knobs that can act on the loop's models.
    """
    fastest = {name: KNOBS[name].likely for name in offered if KNOBS[name].likely is not None}
    counts = _thread_counts()
    changes = [*counts, fastest, fastest | {"linear": None}]
    changes += [fastest | each for each in counts if "intra_op" not in each]
    return list(dict.fromkeys([Settings(), *map(from_mapping, changes)]))


def _now() -> float:
    """Return the time once the GPU is idle, less the time spent on capturing graphs.

    A capture is made once, so it is no part of the step in which it happens.
    """
    gpu.synchronize()
    return perf_counter() - models.capture_seconds()


def _log(message: str) -> None:
    logger = logging.getLogger("threadbench")
    if not logger.hasHandlers():
        print(f"threadbench: {message}", file=sys.stderr)
        return
    logger.setLevel(logger.level or logging.INFO)
    logger.info(message)


class Autotuned(Generic[T]):
    """An iterable over a loader that runs the loop's body under trial settings, then the winner."""

    def __init__(self, loader: Iterable[T], seed: int) -> None:
        self._loader = loader
        self._seed = seed
        self._candidates: list[Settings] = []
        self._tuner: StepTuner | None = None
        self._steps = 0
        self._offered: dict[str, list[Value]] = {}
        self._open: dict[object, Scope] = {}  # the open scope of each running loop
        self._closed = False
        self.settings: Settings | None = None  # the winner, once there is one

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        """Forward the loader's own attributes, such as ``dataset`` and ``sampler``."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Restore the original settings. Iteration still yields the items, with nothing applied."""
        self._closed = True
        for loop in list(self._open):
            self._apply(loop, None)

    def _apply(self, loop: object, settings: Settings | None) -> None:
        if scope := self._open.pop(loop, None):
            scope.__exit__()
        if settings is not None and not self._closed:
            self._open[loop] = models.WithModels(settings).__enter__()

    def __iter__(self) -> Iterator[T]:
        # The loader starts its workers outside any scope, so that a trial does not stick to them.
        return self._epoch(iter(self._loader))

    def _epoch(self, items: Iterator[T]) -> Iterator[T]:
        loop = object()
        try:
            if self.settings is None:
                yield from self._trying(loop, items)
            self._apply(loop, self.settings)
            for item in items:  # noqa: UP028  (`yield from` would close the user's generator on a break)
                yield item
        finally:
            self._apply(loop, None)

    def _trying(self, loop: object, items: Iterator[T]) -> Iterator[T]:
        """Yield items and time each step under a candidate, until one candidate has won.

        A step runs from the request for one item to the request for the next.
        """
        applied = 0
        counts = False  # an epoch's first step also starts the loader
        started = _now()
        for item in items:
            is_warming_up = self._tuner is None and not self._closed
            with models.surveying(self._offered) if is_warming_up else contextlib.nullcontext():
                yield item
            seconds = _now() - started
            self._steps += 1
            if self._closed or self.settings is not None:
                return
            if self._tuner is None and self._steps >= _WARM_UP_STEPS:
                self._candidates = _candidates(
                    self._offered
                )  # by now the loop's libraries are loaded
                self._tuner = StepTuner(len(self._candidates), UnevenSteps(self._seed))
            elif self._tuner and counts:
                self._tuner.note(seconds)
            if self._tuner and self._tuner.winner is not None:
                self._settle(self._tuner)
                return
            counts = self._tuner is None or self._tuner.current == applied
            if self._tuner and not counts:  # the step after a change warms up, and is not timed
                applied = self._tuner.current
                self._apply(loop, self._candidates[applied])
                if seconds < LONGEST_SPIN:
                    let_pools_rest()
            started = _now()

    def _settle(self, tuner: StepTuner) -> None:
        self.settings = self._candidates[tuner.current]
        if chosen := spell_all(values(self.settings)):
            _log(
                f"autotune chose {chosen} after {self._steps} steps:"
                f" its trial steps were {tuner.speedup():.1f}x faster"
            )
        else:
            _log(f"autotune keeps the defaults: nothing was clearly faster in {self._steps} steps")


def autotune(loader: Iterable[T], *, seed: int = 0) -> Autotuned[T]:
    """Wrap a loader, so that the loop over it finds its own best settings and keeps them.

    Make the wrapper once and iterate it each epoch. It tries thread counts and model knobs on the
    loop's real steps, and keeps the defaults unless a change is clearly faster. Settings hold only
    while a loop runs.

    Args:
        loader: Any iterable, such as a DataLoader.
        seed: The seed for the random order and length of the trials.

    Returns:
        An iterable of the loader's items, in the loader's order. Its ``settings`` is None until
        there is a winner, and its ``close()`` restores the original settings at once.

    Example:
        >>> import threadbench as tb
        >>> batches = tb.autotune([[1, 2], [3, 4]])
        >>> [sum(batch) for batch in batches]
        [3, 7]
        >>> batches.settings is None  # two steps are too few to choose
        True
    """
    if not (hasattr(loader, "__iter__") or hasattr(loader, "__getitem__")):
        raise TypeError(
            f"autotune wraps an iterable, such as a DataLoader, not {type(loader).__name__}"
        )
    return Autotuned(loader, seed)
