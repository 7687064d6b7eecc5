"""An optuna study over a Space, driven by ask and tell."""

from __future__ import annotations

import contextlib
import math
import os
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from threadbench._errors import InputError
from threadbench._search import sampler
from threadbench._search.space import Point, Space
from threadbench._search.surrogate import Seen
from threadbench._settings.values import spell

_STATES = {"ok": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_NOTHING_LEFT = 0.0005  # an expected improvement that is not worth a trial


def _choice(value: Any) -> Any:
    return value if type(value) in (int, float) else spell(value)


class _Chosen(optuna.samplers.RandomSampler):
    """Hands optuna the point that ``Search.ask`` has chosen."""

    point: dict[str, Any]

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: Any
    ) -> Any:
        return self.point[param_name]


class Search:
    """The trials so far, and which point to try next.

    A trial's value is its objective over stock's, so stock is 1 and lower is better.
    A ``shared`` journal is being written by other processes too.
    """

    def __init__(
        self,
        space: Space,
        guesses: Sequence[Point],
        seed: int,
        journal: Path | None = None,
        shared: bool = False,
    ) -> None:
        self.space = space
        self._guesses = list(guesses)
        self._seed = seed
        self._sampler = _Chosen(seed)
        self._shared = shared
        self._journal = journal
        self._claimed: optuna.Trial | None = None
        self._distributions: dict[str, BaseDistribution] = {
            each.name: CategoricalDistribution([_choice(value) for value in each.values])
            for each in space.dimensions
        }
        storage = None
        if journal is not None:
            if journal.exists() and not shared:  # a line cut short would spoil the next
                os.truncate(journal, journal.read_bytes().rfind(b"\n") + 1)
            lock = JournalFileOpenLock(str(journal), grace_period=30 if shared else 3)
            storage = JournalStorage(JournalFileBackend(str(journal), lock))
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            with self._writing():
                self.study = optuna.create_study(
                    storage=storage,
                    sampler=self._sampler,
                    study_name="threadbench",
                    load_if_exists=True,
                )
        finally:
            optuna.logging.set_verbosity(verbosity)
        for trial in () if shared else self.study.get_trials(False, [TrialState.RUNNING]):
            self.study.tell(trial.number, state=TrialState.FAIL)  # an earlier run stopped in it
        self._read()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot write {self._journal}: {error.strerror}") from None

    def _read(self) -> None:
        trials = [
            t for t in self.study.get_trials(False) if len(t.params) == len(self._distributions)
        ]
        # Each with its value, and whether it may win.
        self._tried: list[tuple[Point, float | None, bool]] = [
            (self.point_of(each), each.user_attrs["value"], each.state == TrialState.COMPLETE)
            for each in trials
            if "status" in each.user_attrs and each.state.is_finished()
        ]
        self._taken = {
            each.number: self.point_of(each)
            for each in trials
            if each.state == TrialState.RUNNING or "status" in each.user_attrs
        }

    def point_of(self, trial: FrozenTrial) -> Point:
        named = {
            each.name: next(v for v in each.values if _choice(v) == trial.params[each.name])
            for each in self.space.dimensions
        }
        return self.space.point(named)

    def __len__(self) -> int:
        return len(self._tried)

    def _seen(self) -> list[Seen]:
        """Stock and every trial. One without a value counts as no better than stock."""
        trials = (
            Seen(point, math.log(value or 1), at_least=not (value and ok))
            for point, value, ok in self._tried
        )
        return [Seen({}, 0.0), *trials]

    def _next(self) -> Point | None:
        taken = [*self._taken.values(), *(point for point, _, _ in self._tried)]
        for guess in self._guesses:
            if guess not in taken and self.space.is_sensible(guess):
                return guess
        rng = random.Random(f"{self._seed} {len(self)}")
        proposal = sampler.propose(self.space, self._seen(), rng, taken)
        return proposal[0] if proposal and proposal[1] > _NOTHING_LEFT else None

    def _begin(self, point: Point) -> optuna.Trial:
        self._sampler.point = {
            each.name: _choice(point.get(each.name, each.stock)) for each in self.space.dimensions
        }
        with self._writing():
            return self.study.ask(self._distributions)

    def ask(self) -> Point | None:
        """The next point, or None when nothing that is left promises anything."""
        while self._shared:
            self._read()
            if (point := self._next()) is None:
                return None
            # Of two processes that chose the same point at once, the first to say so has it.
            claimed = self._claimed = self._begin(point)
            self._read()
            if not any(n < claimed.number and each == point for n, each in self._taken.items()):
                return point
            self.study.tell(claimed, state=TrialState.FAIL)
        return self._next()

    def tell(self, point: Point, value: float | None, status: str = "ok", **notes: Any) -> None:
        """Record a trial. A ``pruned`` one's value is a bound; neither it nor a failure can win."""
        trial = self._claimed or self._begin(point)
        self._claimed = None
        with self._writing():
            for name, note in {"status": status, "value": value, **notes}.items():
                trial.set_user_attr(name, note)
            self.study.tell(trial, value if status == "ok" else None, _STATES[status])
        self._tried.append((point, value, status == "ok"))

    @property
    def first_point(self) -> Point | None:
        return self._tried[0][0] if self._tried else None

    def best_trial(self, close: float) -> Point | None:
        """By its own figure. Of close ones it is the earliest, as the likeliest come first."""
        measured = [(point, value) for point, value, ok in self._tried if ok and value]
        best = min((value for _, value in measured), default=0.0)
        return next((point for point, value in measured if value <= close * best), None)

    def has_tried_the_guesses(self) -> bool:
        tried = [point for point, _, _ in self._tried]
        return all(each in tried for each in self._guesses if self.space.is_sensible(each))

    def is_guess(self, point: Point) -> bool:
        return point in self._guesses

    def leaders(self, even_if_slower: bool = False) -> list[tuple[Point, float]]:
        """The points that seem to beat stock, the best first, each with its smoothed speedup."""
        most = math.inf if even_if_slower else 1.0
        eligible = [point for point, value, ok in self._tried if ok and value and value < most]
        stock, *scores = sampler.expected(self.space, self._seen(), [{}, *eligible])
        costs = [
            score + sampler.KNOB_COST * len(p) for p, score in zip(eligible, scores, strict=True)
        ]
        order = sorted(range(len(eligible)), key=costs.__getitem__)
        return [
            (eligible[at], math.exp(stock - scores[at]))
            for at in order
            if even_if_slower or costs[at] < stock
        ]

    def least_useful_first(self, point: Point) -> list[str]:
        """A point's knobs, by how much it is expected to lose without each."""
        if not point:
            return []
        without = [{name: value for name, value in point.items() if name != knob} for knob in point]
        scores = sampler.expected(self.space, self._seen(), without)
        return [knob for _, knob in sorted(zip(scores, point, strict=True))]
