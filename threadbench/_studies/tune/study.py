"""``tune``: find the best settings for a target, prove them, and make a profile of them."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadbench._builtin.registry import GivenTarget, resolve
from threadbench._errors import InputError
from threadbench._machine.identity import Gpu
from threadbench._measure.engine import Engine
from threadbench._measure.messages import MeasureError, OutOfTime
from threadbench._records import cache, files, profile, winners
from threadbench._records.schema import Trial, Tuning
from threadbench._report import text
from threadbench._report.pages import tuning_report
from threadbench._report.progress import Progress
from threadbench._search.guesses import after_winners
from threadbench._search.space import Point, Space, narrowed
from threadbench._search.study import Search
from threadbench._search.tuner import TRIALS, Conclusion, Outcome
from threadbench._settings.catalogue import MODEL_KNOBS
from threadbench._settings.ranges import size
from threadbench._settings.values import count, spell
from threadbench._studies import axes, survey
from threadbench._studies.benchmarks import one_device
from threadbench._studies.protection import protecting
from threadbench._studies.result import Result, keeping_partial
from threadbench._studies.study import Request, Study
from threadbench._studies.tune import first_runs, verdict
from threadbench._studies.tune.accuracy import RTOL, Tolerance
from threadbench._studies.tune.objective import Check, Objective
from threadbench._studies.tune.stretch import MAX_STEPS
from threadbench._studies.tune.subject import Brief, Goal, TuneSubject
from threadbench._workloads.command import Command
from threadbench._workloads.jobs import PLAIN_PHASE, JobInfo
from threadbench._workloads.signature import Signature

MAX_TRIALS = 500
MAX_KNOBS = 24


def _point_of(space: Space, trial: Trial) -> Point:
    knobs = {k: tuple(v) if isinstance(v, list) else v for k, v in trial.settings.items()}
    return space.point(knobs | trial.params)


class Tune(Study):
    """One job at one point: a search, a proof of its winner, and the profile."""

    def __init__(
        self,
        target: GivenTarget,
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
        steps: int | None = None,
        device: str | None = None,
    ) -> None:
        self.target = resolve(target)
        self._axes = axes.Axes.parse(self.target, *given, as_knobs=knobs)
        self._phase = phase
        self._device = one_device(device)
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
        self._is_command = isinstance(self.target, Command)
        parsed = Objective.parse(objective, metric, higher_is_better, self._is_command)
        if check is not None and not self._is_command:
            raise InputError("--check reads what a command prints: give one after --")
        if not 0 <= rtol < 1:
            raise InputError(f"--rtol {rtol} is not allowed: it must be from 0 to below 1")
        if self._is_command and self._device != "cpu":
            raise InputError("a command chooses its own device, so leave out --device")
        self._steps = None if steps is None else count("steps", steps, MAX_STEPS)
        if self._steps and not self._is_command:
            raise InputError("--steps is for the loop of a command: give one after --")
        if self._steps and (check is not None or parsed.name != "time"):
            raise InputError(
                "--steps times the steps and stops the command there:"
                " leave out --check, --metric and --objective"
            )
        output_check = None if check is None else Check(check, rtol)
        most_bytes = size("max-memory", max_memory)
        self._goal = Goal(parsed, output_check, most_bytes or math.inf, Tolerance.of(rtol))
        self._trials = count("trials", trials, MAX_TRIALS)
        self._described = {
            "target": self.target.name,
            "command": self._is_command,
            "fingerprint": self.target.fingerprint(),
            "phase": phase,
            "backend": self._backend,
            "objective": self._goal.objective.name,
            "metric": metric,
            "higher_is_better": higher_is_better,
            "check": check,
            "rtol": float(rtol),
            "max_memory": most_bytes,
            "seed": request.seed,
            "steps": self._steps,
            "device": None if self._device == "cpu" else self._device,
        }
        super().__init__("tune", self.target.short_name, request)

    def parts(self, most: int) -> int:
        with Engine(self.target, None, self.request.timeout) as engine:
            self._begin(engine)
        return min(most, self._trials)

    def _begin(self, engine: Engine) -> tuple[Signature, axes.Axes]:
        signature = survey.signature(engine)
        asked = self._axes.typed(signature)
        tolerance = self._goal.tolerance.for_precision if "precision" in asked.knobs else None
        given = {"params": asked.params, "knobs": asked.knobs, "tolerance": tolerance}
        self.recorder.begin(self._described | given)
        return signature, asked

    def run(self, progress: Progress, dry_run: bool) -> None:
        request = self.request
        with (
            protecting(self.target, self.recorder, not (request.in_place or dry_run)) as views,
            Engine(self.target, request.budget, request.timeout, self._backend, views) as engine,
            progress,
            contextlib.suppress(OutOfTime),
        ):
            progress.doing("loading the workload", request.budget)
            self._run(
                engine, progress, dry_run, is_in_place=request.in_place or not (views or dry_run)
            )
        if not dry_run and self.recorder.document.request:
            self.recorder.save()

    def _run(self, engine: Engine, progress: Progress, dry_run: bool, is_in_place: bool) -> None:
        recorder = self.recorder
        signature, asked = self._begin(engine)
        if recorder.document.complete:
            return
        recorder.put_judged([])
        # Stock has a searched parameter's default or, if it has none, the first value listed.
        defaults = {name: each.default for name, each in signature.parameters.items()}
        params = {
            name: defaults[name]
            if len(values) > 1 and defaults.get(name) is not None
            else values[0]
            for name, values in asked.params.items()
        }
        if self._is_command:
            progress.say(
                tuning_report.warning(self.target.name, self._trials, dry_run, is_in_place)
            )
            if dry_run:
                return
        try:
            infos = survey.job_infos(engine, [params])[1]
        except MeasureError as error:
            recorder.put_failure(self.target.name, params, error.reason)
            return
        chosen = axes.chosen_phases([self._phase] if self._phase else None, infos)
        serving = self._goal.objective.name == "throughput"
        job = "step" if "step" in chosen and not serving else next(iter(chosen))
        info = replace(infos[job], takes=MODEL_KNOBS) if self._is_command else infos[job]
        gpus: tuple[Gpu, ...] = ()
        if self._device != "cpu":
            gpus = survey.gpus(engine, [self._device], {job: info}) or ()
            info = info.on_a_gpu()
        asked.check_offered({job: info}, self.target)
        info = replace(info, phases=chosen[job])
        brief = Brief(
            engine, job, info, params, self._goal, self.request.seed, progress, self._device
        )
        subject, stock, info = (
            first_runs.of_command(brief, asked, self._steps, self.request.budget)
            if self._is_command
            else first_runs.of_function(brief)
        )
        if reason := stock.reason:
            recorder.put_failure(self.target.name, params, reason)
            return
        recorder.describe(engine.runner(survey.SEARCH_STOCK).pools(), gpus)
        space = self._space(subject, info, asked)
        spelled = {each.name: [*map(spell, each.values)] for each in space.dimensions}
        progress.say(tuning_report.plan(stock.seconds, subject.timed, spelled))
        if subject.phase == PLAIN_PHASE and self._is_command and not self.request.budget:
            progress.say(tuning_report.duration(stock.seconds, self._trials))
        if not dry_run:
            with contextlib.closing(subject):
                self._tune(subject, space, [stock], progress)

    def _space(self, subject: TuneSubject, info: JobInfo, asked: axes.Axes) -> Space:
        if self._goal.objective.name == "throughput":
            info = replace(info, knobs=info.knobs | {"instances": ()})
        own = {name: values for name, values in asked.params.items() if len(values) > 1}
        space = subject.space(self.recorder, info, thorough=True)
        return narrowed(space, asked.knobs | own, subject.params)

    def _study_path(self, space: Space) -> Path:
        recorder = self.recorder
        if part := self.request.part:  # only jobs on like hardware share a study
            alike = recorder.machine.likeness(), space.dimensions
            return part.folder / f"{hashlib.sha256(repr(alike).encode()).hexdigest()[:8]}.optuna"
        if recorder.path is None:
            return cache.folder() / f"{self.target.short_name}-{secrets.token_hex(4)}.optuna"
        if recorder.document.tuning:  # beside the result, even if both have been moved
            return recorder.path.with_name(Path(recorder.document.tuning.study).stem + ".optuna")
        return files.unused(recorder.path.with_suffix(".optuna"))

    def _tune(
        self, subject: TuneSubject, space: Space, stock: list[Outcome], progress: Progress
    ) -> None:
        recorder = self.recorder
        recorder.save()
        journal = self._study_path(space)
        recorder.put_tuning(
            Tuning(objective=self._goal.objective.name, study=os.path.abspath(journal))
        )
        part = self.request.part
        only_searches = part is not None and part.index < part.count
        earlier = winners.of(recorder.machine, self.target.name, subject.phase)
        first = after_winners(space, earlier, subject.guesses(space, recorder.machine))
        search = Search(space, first, self.request.seed, journal, only_searches)
        others_have_searched = part and not only_searches and len(search)
        trials = 0 if others_have_searched else self._trials
        for trial in recorder.document.trials[len(search) :]:  # the journal was lost, or is behind
            search.tell(_point_of(space, trial), trial.ratio and 1 / trial.ratio, trial.status)

        def record(point: Point, outcome: Outcome, value: float | None) -> None:
            trial = subject.trial(point, outcome, value)
            recorder.put_trials([trial])
            recorder.save()
            search.tell(point, value, outcome.status, reason=outcome.reason, seconds=trial.seconds)
            progress.say(tuning_report.trial_line(len(recorder.document.trials), point, trial))

        peak = stock[-1].peak_bytes or 0
        must_change = peak > self._goal.most_bytes
        if must_change:
            recorder.warn(f"Stock needs {text.size(peak)}, which is over the memory limit.")
        tuner = subject.tuner(search, stock, must_change)
        if part and only_searches:
            tuner.explore(trials, record, own=math.ceil(trials / part.count))
            recorder.finish()
            return
        conclusion = Conclusion(finished=False)
        is_unproved = False
        try:
            tuner.explore(trials, record)
            conclusion = tuner.conclude(subject.confirm)
            is_unproved = not conclusion.finished
        finally:
            is_short = tuner.is_short_of_time or is_unproved or subject.time_left() <= 0
            wanted = tuner.seconds_wanted() if is_short else None
            verdict.record(recorder, subject, conclusion, must_change)
            verdict.record_extent(recorder, search.has_tried_the_guesses(), wanted)
        if conclusion.confirmed:
            winners.keep(recorder.machine, self.target.name, subject.phase, conclusion.candidate)


def tune(
    target: GivenTarget,
    *,
    batch: int | None = None,
    params: Mapping[str, Any] | None = None,
    phase: str | None = None,
    backend: str | None = None,
    device: str | None = None,
    objective: str = "time",
    metric: str | None = None,
    higher_is_better: bool = False,
    check: str | None = None,
    rtol: float = RTOL,
    max_memory: int | str | None = None,
    trials: int = TRIALS,
    steps: int | None = None,
    budget: float | str | None = None,
    timeout: float | str | None = None,
    seed: int = 0,
    out: files.StrPath | None = None,
    save_profile: files.StrPath | None = None,
    resume: bool = False,
    in_place: bool = False,
    dry_run: bool = False,
    progress: bool = True,
    **knobs: Any,
) -> Result:
    """Search for the best settings for ``target``, and confirm them against stock.

    ``target`` is a built-in name, ``"file.py:function"``, a function, or a command as a list. A
    knob given one value is fixed, and given several is narrowed to them. A parameter given several
    values is searched too. A torch command is judged on its steps, and ``steps`` says on how many.
    A command sees a private, throwaway copy of the files, unless ``in_place`` is true.
    The winner is the result's ``settings``.
    """
    axes.check_keywords(knobs)
    if save_profile is not None:
        profile.check_replaceable(save_profile)
    study = Tune(
        target,
        ({"batch": batch}, params),
        knobs,
        Request.parse(budget, timeout, seed, out, resume, in_place=in_place),
        phase=phase,
        backend=backend,
        objective=objective,
        metric=metric,
        higher_is_better=higher_is_better,
        check=check,
        rtol=rtol,
        max_memory=max_memory,
        trials=trials,
        steps=steps,
        device=device,
    )
    with keeping_partial(study.recorder, study.default_path):
        study.run(Progress(progress), dry_run)
    result = Result(study.recorder.document)
    if save_profile is not None and result.complete:
        result.save_profile(save_profile)
    return result
