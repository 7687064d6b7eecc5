"""``tune``: find the best settings for a target, prove them, and make a profile of them."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from threadbench._errors import InputError
from threadbench._measure.engine import Engine
from threadbench._measure.messages import OutOfTime, Trouble
from threadbench._records import files, profile
from threadbench._records.schema import Tuning
from threadbench._report import text, tuning_report
from threadbench._report.progress import Progress
from threadbench._search.space import Point, Space, guesses, narrowed, space_for
from threadbench._search.study import Search
from threadbench._search.tuner import TRIALS, Conclusion, Outcome, Tuner
from threadbench._settings.knobs import count, spell
from threadbench._settings.ranges import size
from threadbench._studies import axes, survey, tune_record
from threadbench._studies.objective import Check, Misread, Objective
from threadbench._studies.request import Request, Study
from threadbench._studies.result import Result, keeping_partial
from threadbench._studies.tune_subject import Measured
from threadbench._workloads.jobs import PLAIN_PHASE, Offer
from threadbench._workloads.signature import Signature
from threadbench._workloads.target import resolve

MAX_TRIALS = 500
MAX_KNOBS = 24


class Tune(Study):
    def __init__(
        self,
        target: str | Callable[..., Any] | Sequence[str],
        given: Sequence[Mapping[str, Any] | None],
        knobs: Mapping[str, Any],
        request: Request,
        *,
        phase: str | None,
        backend: str | None,
        objective: str,
        metric: str | None,
        higher_is_better: bool,
        check: str | None,
        rtol: float,
        max_memory: int | str | None,
        trials: int,
    ) -> None:
        self.target = resolve(target)
        self._axes, self._phase = axes.Axes.parse(self.target, *given, as_knobs=knobs), phase
        self._backend = axes.one_backend(backend)
        if {"ranks", "nodes"} & set(self._axes.knobs) or (
            "instances" in self._axes.knobs and objective != "throughput"
        ):
            raise InputError(
                "tune takes instances only with --objective throughput, and no ranks: use sweep"
            )
        if len(self._axes.params.get("batch", ())) > 1:
            raise InputError("tune takes one batch size, since the work changes with it: use sweep")
        if len(self._axes.params) > MAX_KNOBS:
            raise InputError(
                f"{len(self._axes.params)} parameters are too many: the limit is {MAX_KNOBS}"
            )
        self._objective = Objective.parse(
            objective, metric, higher_is_better, bool(self.target.argv)
        )
        if check is not None and not self.target.argv:
            raise InputError("--check reads what a command prints: give one after --")
        self._check = None if check is None else Check(check, rtol)
        self._most_bytes = size("max-memory", max_memory)
        self._trials = count("trials", trials, MAX_TRIALS)
        self._described = {
            "target": self.target.name,
            "command": bool(self.target.argv),
            "fingerprint": self.target.fingerprint(),
            "phase": phase,
            "backend": self._backend,
            "objective": self._objective.name,
            "metric": metric,
            "higher_is_better": higher_is_better,
            "check": check,
            "rtol": rtol,
            "max_memory": self._most_bytes,
            "seed": request.seed,
        }
        super().__init__("tune", self.target.short_name, request)

    def parts(self, most: int) -> int:
        with Engine(self.target, None, self.request.timeout) as engine:
            self._begin(engine)
        return min(most, self._trials)

    def _begin(self, engine: Engine) -> tuple[Signature, axes.Axes]:
        signature = survey.signature(engine)
        asked = self._axes.typed(signature)
        self.recorder.begin(self._described | {"params": asked.params, "knobs": asked.knobs})
        return signature, asked

    def run(self, progress: Progress, dry_run: bool) -> None:
        with (
            Engine(self.target, self.request.budget, self.request.timeout, self._backend) as engine,
            progress,
        ):
            progress.doing("loading the workload", self.request.budget)
            with contextlib.suppress(OutOfTime):
                self._run(engine, progress, dry_run)
            if not dry_run and self.recorder.document.request:
                self.recorder.save()

    def _run(self, engine: Engine, progress: Progress, dry_run: bool) -> None:
        recorder, (signature, asked) = self.recorder, self._begin(engine)
        if recorder.document.complete:
            return
        recorder.document.rows = []
        # Stock has a searched parameter's default or, if it has none, the first value listed.
        defaults = {name: each.default for name, each in signature.parameters.items()}
        params = {
            name: defaults[name]
            if len(values) > 1 and defaults.get(name) is not None
            else values[0]
            for name, values in asked.params.items()
        }
        if self.target.argv:
            progress.say(tuning_report.warning(self.target.name, self._trials, dry_run))
            if dry_run:
                return
        try:
            offers = survey.offers(engine, [params])[1]
        except Trouble as trouble:
            recorder.put_failure(self.target.name, params, trouble.reason)
            return
        chosen = axes.chosen_phases([self._phase] if self._phase else None, offers)
        serving = self._objective.name == "throughput"
        job = "step" if "step" in chosen and not serving else next(iter(chosen))
        asked.check_offered({job: offers[job]}, self.target)
        subject = Measured(
            engine,
            job,
            phase=chosen[job][-1],
            params=params,
            objective=self._objective,
            check=self._check,
            most_bytes=self._most_bytes or math.inf,
            seed=self.request.seed,
            progress=progress,
        )
        if not (stock := self._run_stock(subject)):
            return
        recorder.describe(engine.ask(survey.SEARCH_STOCK, "runtimes"))
        space = self._space(subject, offers[job], asked)
        spelled = {each.name: [*map(spell, each.values)] for each in space.dimensions}
        phase = None if subject.phase == PLAIN_PHASE else subject.phase
        progress.say(tuning_report.plan(stock[-1].seconds, phase, spelled))
        if self.target.argv and not self.request.budget:
            progress.say(tuning_report.duration(stock[-1].seconds, self._trials))
        if not dry_run:
            self._tune(subject, space, stock, offers[job])

    def _run_stock(self, subject: Measured) -> list[Outcome]:
        """Stock's first runs. A command's or backend's first is cold, and a check needs two."""
        runs = [subject.run({}, "first run")]
        affordable = subject.time_left() > 12 * runs[0].cost
        if runs[0].status == "ok" and (
            self._check or self._backend or (self.target.argv and affordable)
        ):
            runs.append(subject.run({}, "second run"))
        reason = runs[-1].reason
        if isinstance(subject.trouble, Misread):
            hint = ": stock differs from itself, so raise --rtol or capture less"
            raise InputError(f"{reason}{hint if len(runs) > 1 else ''}")
        if reason:
            self.recorder.put_failure(self.target.name, subject.params, reason)
        return [] if reason else runs[-1:]

    def _space(self, subject: Measured, offer: Offer, asked: axes.Axes) -> Space:
        machine, batch = self.recorder.machine, subject.params.get("batch")
        runtimes = self.recorder.runtimes
        inter_op = subject.engine.ask(survey.SEARCH_STOCK, "inter_op")
        knobs = offer.knobs | ({"instances": ()} if self._objective.name == "throughput" else {})
        space = space_for(machine, runtimes, knobs, batch, inter_op, thorough=True)
        space = space.without({*offer.ignores, *offer.unused, *subject.params})
        own = {name: values for name, values in asked.params.items() if len(values) > 1}
        return narrowed(space, asked.knobs | own, subject.params)

    def _study_path(self, space: Space) -> Path:
        recorder = self.recorder
        if part := self.request.part:  # only jobs on like hardware share a study
            alike = recorder.machine.likeness(), space.dimensions
            return part.folder / f"{hashlib.sha256(repr(alike).encode()).hexdigest()[:8]}.optuna"
        if recorder.path is None:
            folder = platformdirs.user_cache_path("threadbench", ensure_exists=True)
            return folder / f"{self.target.short_name}-{secrets.token_hex(4)}.optuna"
        if recorder.document.tuning:  # beside the result, even if both have been moved
            return recorder.path.with_name(Path(recorder.document.tuning.study).stem + ".optuna")
        return files.unused(recorder.path.with_suffix(".optuna"))

    def _tune(self, subject: Measured, space: Space, stock: list[Outcome], offer: Offer) -> None:
        recorder, document = self.recorder, self.recorder.document
        recorder.save()
        study = self._study_path(space)
        document.tuning = Tuning(objective=self._objective.name, study=os.path.abspath(study))
        part, trials = self.request.part, self._trials
        only_searches = part is not None and part.index < part.count
        search = Search(
            space, guesses(space, recorder.machine), self.request.seed, study, only_searches
        )
        if part and not only_searches and len(search):
            trials = 0  # the other jobs have made them

        for trial in document.trials[len(search) :]:  # the study's file was lost, or is behind
            search.tell(
                tune_record.point_of(space, trial), trial.ratio and 1 / trial.ratio, trial.status
            )

        def record(point: Point, outcome: Outcome, value: float | None) -> None:
            trial = tune_record.trial_of(subject, point, outcome, value)
            document.trials.append(trial)
            recorder.save()
            search.tell(point, value, outcome.status, reason=outcome.reason, seconds=trial.seconds)
            subject.progress.say(tuning_report.trial_line(len(document.trials), point, trial))

        peak = stock[-1].peak_bytes or 0
        must_change = peak > subject.most_bytes
        if must_change:
            recorder.warn(f"Stock needs {text.size(peak)}, which is over the memory limit.")
        tuner, found = Tuner(subject, search, stock, must_change), Conclusion(finished=False)
        if part and only_searches:
            tuner.explore(trials, record, own=math.ceil(trials / part.count))
            document.complete = True
            return
        try:
            tuner.explore(trials, record)
            found = tuner.conclude()
        finally:
            tune_record.record(document, subject, found, offer, must_change)


def tune(
    target: str | Callable[..., Any] | Sequence[str],
    *,
    batch: int | None = None,
    params: Mapping[str, Any] | None = None,
    phase: str | None = None,
    backend: str | None = None,
    objective: str = "time",
    metric: str | None = None,
    higher_is_better: bool = False,
    check: str | None = None,
    rtol: float = 1e-4,
    max_memory: int | str | None = None,
    trials: int = TRIALS,
    budget: float | str | None = None,
    timeout: float | str | None = None,
    seed: int = 0,
    out: files.StrPath | None = None,
    save_profile: files.StrPath | None = None,
    resume: bool = False,
    dry_run: bool = False,
    progress: bool = True,
    **knobs: Any,
) -> Result:
    """Search for the best settings for ``target``, and confirm them against stock.

    ``target`` is a built-in name, ``"file.py:function"``, a function, or a command as a list. A
    knob given one value is fixed, and given several is narrowed to them. A parameter given several
    values is searched too. The winner is the result's ``settings``.
    """
    axes.check_keywords(knobs)
    if save_profile is not None:
        profile.check_replaceable(save_profile)
    study = Tune(
        target,
        ({"batch": batch}, params),
        knobs,
        Request.parse(budget, timeout, seed, out, resume),
        phase=phase,
        backend=backend,
        objective=objective,
        metric=metric,
        higher_is_better=higher_is_better,
        check=check,
        rtol=rtol,
        max_memory=max_memory,
        trials=trials,
    )
    with keeping_partial(study.recorder, study.default_path):
        study.run(Progress(progress), dry_run)
    result = Result(study.recorder.document)
    if save_profile is not None and result.complete:
        result.save_profile(save_profile)
    return result
