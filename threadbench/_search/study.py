"""An optuna study over a Space, driven by ask and tell."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from threadbench._errors import InputError
from threadbench._search import journal as journals
from threadbench._search import samplers
from threadbench._search.parameters import MeasuredTrial, Parameters, as_seen
from threadbench._search.point import STOCK, Point
from threadbench._search.policy import POLICY
from threadbench._search.sampler import AdditiveSampler, TrialSeconds, expected_scores
from threadbench._search.space import Space
from threadbench._settings.values import spell_all

_STATES = {"ok": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Search:
    """An optuna study that holds the trials so far and chooses the next point to try.

    A trial's value is its objective divided by stock's, so stock is 1 and lower is better. ``job``
    is this process's number among several that share the journal.
    """

    def __init__(
        self,
        space: Space,
        guesses: Sequence[Point],
        seed: int,
        journal: Path | None = None,
        job: int | None = None,
        sampler: str | BaseSampler = samplers.DEFAULT,
    ) -> None:
        self.space = space
        self._parameters = parameters = Parameters(space)
        self._journal = journal
        self._job = job
        self._asked: optuna.Trial | None = None
        with self._using_study():
            self.study = optuna.create_study(
                storage=journals.opened(journal, parameters, job is not None) if journal else None,
                sampler=AdditiveSampler(parameters, seed)
                if sampler == samplers.DEFAULT
                else samplers.of_optuna(sampler, seed + (job or 0)),
                study_name=journals.STUDY_NAME,
                load_if_exists=True,
            )
            self.abandoned = self._end_abandoned_trials()
        self._guesses = [each for each in (*self.abandoned, *guesses) if space.is_sensible(each)]

    @contextlib.contextmanager
    def _using_study(self) -> Iterator[None]:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            yield
        except OSError as error:
            raise InputError(f"cannot write {self._journal}: {error.strerror}") from None
        finally:
            optuna.logging.set_verbosity(verbosity)

    def _end_abandoned_trials(self) -> list[Point]:
        """Fail the trials that an earlier run of this job left running, and return their points."""
        taken = self._parameters.taken(self.study)
        points = []
        for trial in self.study.get_trials(False, [TrialState.RUNNING]):
            if self._job is None or trial.user_attrs.get("job") == self._job:
                self.study.tell(trial.number, state=TrialState.FAIL)
                if trial.number in taken and "status" not in trial.user_attrs:
                    points.append(taken[trial.number])
        return points

    @property
    def tried(self) -> list[MeasuredTrial]:
        return self._parameters.tried(self.study)

    def __len__(self) -> int:
        return len(self.tried)

    def guesses_left(self) -> list[Point]:
        """Return the untried guesses, except any that include all of a failed trial's knobs."""
        taken = set(self._parameters.taken(self.study).values())
        failed = [each.point.items() for each in self.tried if each.value is None]
        fresh = (each for each in self._guesses if each not in taken)
        return [each for each in fresh if not any(own <= each.items() for own in failed)]

    def _is_worth_asking(self, seconds: TrialSeconds) -> bool:
        """Return whether there is a point to try, enqueuing the likeliest guess that fits in time.

        With no such guess, the sampler decides.
        """
        sampler = self.study.sampler
        if guess := next((each for each in self.guesses_left() if seconds(each) < math.inf), None):
            self.study.enqueue_trial(self._parameters.of(guess))
            return True
        if isinstance(sampler, AdditiveSampler):
            sampler.seconds = seconds
            return sampler.proposal(self.study) is not None
        return bool(self.space.dimensions)

    def _pass_over(self, trial: optuna.Trial, point: Point) -> None:
        """Skip a trial that repeats an earlier point, and give it the earlier value."""
        known = {STOCK: 1.0} | {each.point: each.value for each in self.tried}
        trial.set_user_attr("skipped", "it repeats an earlier point")
        if value := known.get(point):
            self.study.tell(trial, value)
        else:
            self.study.tell(trial, state=TrialState.FAIL)

    def ask(self, seconds: TrialSeconds = lambda point: 1.0) -> Point | None:
        """Return the next point to try, or None if nothing promising fits in the time left."""
        with self._using_study():
            for _ in range(POLICY.shortlist):
                if not self._is_worth_asking(seconds):
                    break
                trial = self.study.ask(self._parameters.distributions)
                if self._job is not None:
                    trial.set_user_attr("job", self._job)
                taken = self._parameters.taken(self.study)
                point = taken[trial.number]
                # If two processes chose the same point at once, the lower trial number keeps it.
                if not point or any(n < trial.number and p == point for n, p in taken.items()):
                    self._pass_over(trial, point)
                elif seconds(point) < math.inf:
                    self._asked = trial
                    return point
                else:
                    trial.set_user_attr("skipped", "there was no time for it")
                    self.study.tell(trial, state=TrialState.FAIL)
                    break
        return None

    def tell(self, point: Point, value: float | None, status: str = "ok", **notes: Any) -> None:
        """Record a point's result in the trial from the last ``ask``, or else as a new trial."""
        with self._using_study():
            if (trial := self._asked) is None:
                self.study.add_trial(
                    optuna.trial.create_trial(
                        state=_STATES[status],
                        value=value if status == "ok" else None,
                        params=self._parameters.of(point),
                        distributions=self._parameters.distributions,
                        user_attrs={"status": status, "value": value, **notes},
                    )
                )
                return
            self._asked = None
            notes = {"value": value, "settings": spell_all(point), **notes, "status": status}
            for name, note in notes.items():
                trial.set_user_attr(name, note)
            self.study.tell(trial, value if status == "ok" else None, _STATES[status])

    def expected(self, points: Sequence[Point]) -> dict[Point, float]:
        """Return the log of each point's value, as predicted from all the trials together."""
        stock, *scores = expected_scores(self._parameters, as_seen(self.tried), [STOCK, *points])
        return {point: score - stock for point, score in zip(points, scores, strict=True)}

    def leaders(self) -> dict[Point, float]:
        """Return the points of successful trials with their predicted scores, the best first.

        The order includes a penalty for each knob that a point sets.
        """
        scores = self.expected([each.point for each in self.tried if each.is_ok and each.value])
        order = sorted(scores, key=lambda point: scores[point] + POLICY.knob_price * len(point))
        return {point: scores[point] for point in order}
