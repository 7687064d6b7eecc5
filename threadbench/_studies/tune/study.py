"""``tune``: find the best settings for a target, prove them, and make a profile of them."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import secrets
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from threadbench._builtin.registry import GivenTarget, resolve
from threadbench._errors import InputError
from threadbench._machine.budget import cpu_budget
from threadbench._machine.identity import Gpu
from threadbench._measure.engine import Engine
from threadbench._measure.messages import MeasureError, OutOfTime
from threadbench._records import cache, endings, files, profile, winners
from threadbench._records.schema import Trial, TuneEnding, Tuning
from threadbench._report import text
from threadbench._report.pages import tuning_report
from threadbench._report.progress import Progress
from threadbench._search import samplers
from threadbench._search.guesses import after_winners, frugal_guesses, guesses
from threadbench._search.point import Point
from threadbench._search.policy import POLICY
from threadbench._search.space import Space, narrowed
from threadbench._search.study import Search
from threadbench._search.trials import Outcome
from threadbench._search.tuner import Conclusion, Tuner
from threadbench._settings.catalogue import MODEL_KNOBS
from threadbench._settings.knob import ladder
from threadbench._settings.values import spell
from threadbench._studies import axes, survey
from threadbench._studies.protection import protecting
from threadbench._studies.result import Result, keeping_partial
from threadbench._studies.study import Request, Study
from threadbench._studies.trials.runner import TrialRunner, TrialSetup
from threadbench._studies.tune import first_runs, verdict
from threadbench._studies.tune.options import TuneOptions
from threadbench._workloads.command import Command
from threadbench._workloads.jobs import PLAIN_PHASE, JobInfo
from threadbench._workloads.service import CommandOptions, Service
from threadbench._workloads.signature import Signature

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

MAX_KNOBS = 24


def _point_of(space: Space, trial: Trial) -> Point:
    knobs = {k: tuple(v) if isinstance(v, list) else v for k, v in trial.settings.items()}
    return space.point(knobs | trial.params)


class Tune(Study):
    """The study behind ``tune``: a search for one job at one point, and its confirmation."""

    def __init__(
        self,
        target: GivenTarget,
        given: Sequence[Mapping[str, object] | None],
        knobs: Mapping[str, object],
        request: Request,
        options: TuneOptions,
    ) -> None:
        self.target = options.for_command.applied_to(resolve(target))
        parsed = axes.Axes.parse(self.target, *given, as_knobs=knobs)
        self._process_counts = (
            self.target.process_counts if isinstance(self.target, Service) else []
        )
        unset = (name for name in self._process_counts if name not in parsed.params)
        counts = {name: list(ladder(cpu_budget().count)) for name in unset}
        self._axes = replace(parsed, params=parsed.params | counts)
        self._is_command = isinstance(self.target, Command)
        if {"ranks", "nodes"} & set(self._axes.knobs) or (
            "instances" in self._axes.knobs and options.objective != "throughput"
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
        self._options = options = options.checked(self._is_command)
        self._goal = options.goal(self.target)
        self._described = {
            "target": self.target.name,
            "command": self._is_command,
            "fingerprint": self.target.fingerprint(),
            "seed": request.seed,
            **options.described(self._goal),
        }
        super().__init__("tune", self.target.short_name, request)

    def parts(self, most: int) -> int:
        with Engine(self.target, None, self.request.timeout) as engine:
            self._begin(engine)
        return min(most, self._options.trials)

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
            Engine(
                self.target, request.budget, request.timeout, self._options.backend, views
            ) as engine,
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
            if endings.of(recorder.document)[0] is not TuneEnding.INCONCLUSIVE:
                return
            recorder.reopen()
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
                tuning_report.warning(self.target.name, self._options.trials, dry_run, is_in_place)
            )
            if dry_run:
                return
        try:
            infos = survey.job_infos(engine, [params])[1]
        except MeasureError as error:
            recorder.put_failure(self.target.name, params, error.reason)
            return
        chosen = axes.chosen_phases([self._options.phase] if self._options.phase else None, infos)
        serving = self._goal.objective.name == "throughput"
        job = "step" if "step" in chosen and not serving else next(iter(chosen))
        info = replace(infos[job], takes=MODEL_KNOBS) if self._is_command else infos[job]
        gpus: tuple[Gpu, ...] = ()
        if self._options.device:
            gpus = survey.gpus(engine, [self._options.device], {job: info}) or ()
            info = info.on_a_gpu()
        asked.check_offered({job: info}, self.target)
        info = replace(info, phases=chosen[job])
        device = self._options.device or "cpu"
        setup = TrialSetup(
            engine, job, info, params, self._goal, self.request.seed, progress.doing, device, params
        )
        progress.warn_of_noise()
        if isinstance(self.target, Service):
            trials, stock, info = first_runs.of_service(setup, asked)
        elif self._is_command:
            steps = self._options.steps
            trials, stock, info = first_runs.of_command(setup, asked, steps, self.request.budget)
        else:
            trials, stock, info = first_runs.of_function(setup)
        if reason := stock.reason:
            recorder.put_failure(self.target.name, params, reason)
            return
        recorder.describe(engine.runner(survey.SEARCH_STOCK).pools(), gpus)
        space = self._space(trials, info, asked)
        spelled = {each.name: [*map(spell, each.values)] for each in space.dimensions}
        progress.say(tuning_report.plan(stock.seconds, trials.timed, spelled))
        if trials.phase == PLAIN_PHASE and self._is_command and not self.request.budget:
            progress.say(tuning_report.duration(stock.seconds, self._options.trials))
        if not dry_run:
            with contextlib.closing(trials):
                self._tune(trials, space, stock, progress)

    def _space(self, trials: TrialRunner, info: JobInfo, asked: axes.Axes) -> Space:
        if self._goal.objective.name == "throughput":
            info = replace(info, knobs=info.knobs | {"instances": ()})
        own = {name: values for name, values in asked.params.items() if len(values) > 1}
        space = trials.space(self.recorder, info, thorough=True)
        space = narrowed(space, asked.knobs | own, trials.setup.params)
        counts = (name for name in self._process_counts if name in space and space[name].is_ordered)
        return replace(space, processes=tuple(counts))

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

    def _first_points(self, space: Space, phase: str, must_change: bool) -> list[Point]:
        machine = self.recorder.machine
        earlier = winners.of(machine, self.target.name, phase)
        fast = after_winners(space, earlier, guesses(space, machine))
        frugal = frugal_guesses(space) if self._goal.most_bytes < math.inf else []
        return [*frugal, *fast] if must_change else [*fast, *frugal]

    def note_profile(self, path: files.StrPath) -> None:
        """Record where the profile was written, which the report's recipes name."""
        if tuning := self.recorder.document.tuning:
            self.recorder.put_tuning(structs.replace(tuning, profile=os.fspath(path)))
            self.recorder.save()

    def _tune(self, trials: TrialRunner, space: Space, stock: Outcome, progress: Progress) -> None:
        recorder = self.recorder
        recorder.save()
        journal = self._study_path(space)
        argv = self.target.argv if isinstance(self.target, Command) else ()
        programs = [sys.executable, *filter(None, map(shutil.which, argv[:1]))]
        recorder.put_tuning(
            Tuning(
                objective=self._goal.objective.name,
                study=os.path.abspath(journal),
                runs=recorder.document.tuning.runs if recorder.document.tuning else [],
                folder=os.getcwd(),
                program_folders=[os.path.dirname(os.path.abspath(each)) for each in programs],
            )
        )
        part = self.request.part
        only_searches = part is not None and part.index < part.count
        peak = stock.peak_bytes or 0
        must_change = peak > self._goal.most_bytes
        if must_change:
            recorder.warn(f"Stock needs {text.size(peak)}, which is over the memory limit.")
        if violation := trials.stock_violation():
            must_change = True
            recorder.warn(f"Stock breaks a limit: {violation}.")
        if isinstance(self.target, Service) and self._goal.objective.name == "time":
            recorder.warn("The load's time was judged. A load of fixed duration needs --metric.")
        search = Search(
            space,
            self._first_points(space, trials.phase, must_change),
            self.request.seed,
            journal,
            part.index if part and only_searches else None,
            self._options.sampler,
        )
        most = self._options.trials
        if part and not only_searches and len(search):  # the other jobs have searched
            most = len(search) + len(search.abandoned)
        for trial in recorder.document.trials[len(search) :]:  # the journal was lost, or is behind
            search.tell(_point_of(space, trial), trial.ratio and 1 / trial.ratio, trial.status)

        def record(point: Point, outcome: Outcome, value: float | None) -> None:
            trial = trials.trial(point, outcome, value)
            recorder.put_trials([trial])
            recorder.save()
            search.tell(point, value, outcome.status, reason=outcome.reason, seconds=trial.seconds)
            progress.say(tuning_report.trial_line(len(recorder.document.trials), point, trial))

        tuner = Tuner(trials, search, stock, must_change)
        if part and only_searches:
            tuner.explore(most, record, own=math.ceil(most / part.count))
            recorder.finish()
            return
        conclusion = Conclusion()
        try:
            tuner.explore(most, record)
            conclusion = tuner.conclude()
        finally:
            budget = self.request.budget
            wanted = budget and max(tuner.seconds_wanted(), 2 * budget)
            verdict.record(recorder, trials, conclusion, must_change, wanted)
        if conclusion.ending is TuneEnding.FASTER:
            winners.keep(recorder.machine, self.target.name, trials.phase, conclusion.candidate)


def tune(
    target: GivenTarget,
    *,
    batch: int | None = None,
    params: Mapping[str, object] | None = None,
    phase: str | None = None,
    backend: str | None = None,
    device: str | None = None,
    objective: str = "time",
    metric: str | None = None,
    higher_is_better: bool = False,
    require: str | Sequence[str] | None = None,
    load: str | Sequence[str] | None = None,
    ready: int | str | None = None,
    check: str | None = None,
    rtol: float | None = None,
    max_memory: int | str | None = None,
    trials: int = POLICY.trials,
    sampler: str | BaseSampler = samplers.DEFAULT,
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
    **knobs: object,
) -> Result:
    """Search for the best settings for ``target``, and confirm them against stock.

    Args:
        target: A built-in name, ``"file.py:function"``, ``"module:function"``, a function, a
            ``Model``, or a command as a list.
        batch: The one batch size to tune at.
        params: Values for the function's parameters or the command's placeholders, by name. A
            parameter that is given several values is searched too.
        phase: The phase to tune. By default it is a model's ``"step"``, or else the first job's.
        backend: What runs a model: ``"torch"`` (the default), ``"torch-compile"``,
            ``"onnxruntime"``, ``"jax"`` or ``"tensorflow"``.
        device: Where a function or model runs: ``"cpu"`` (the default), ``"cuda"`` or ``"cuda:N"``.
        objective: What to optimise: ``"time"``, ``"tail"`` (a function's 99th percentile),
            ``"cpu"`` (CPU-seconds) or ``"throughput"`` (of several copies).
        metric: A regular expression for a number that the command or its load prints. The last
            match is optimised in place of time.
        higher_is_better: Whether a larger ``metric`` is better, as for a rate.
        require: One or more limits on printed numbers, each written as ``"REGEX < NUMBER"``.
        load: A command that sends requests to the target, which is then run as a service.
        ready: The port or URL at which the service answers once it has started.
        check: A regular expression. What it captures from a command's output must match stock's.
        rtol: The relative tolerance for numbers that ``check`` captures (by default 1e-4), and
            for a model's outputs under the ``precision`` knob (by default 0.05).
        max_memory: The peak memory above which a trial cannot win, as bytes or as ``"8GB"``.
        trials: The most trials to run. The search ends sooner when it stops finding gains.
        sampler: ``"tpe"``, ``"gp"``, ``"random"`` or an optuna sampler, in place of threadbench's.
        steps: How many of its first steps a torch command is judged on. By default this is chosen
            from stock's first run.
        budget: The time to end within, as seconds or as text such as ``"5m"``.
        timeout: How long a worker may go without answering before it counts as hung.
        seed: The seed for the search and the order of turns.
        out: A JSON file in which the result is saved as it grows.
        save_profile: A TOML file to write the profile to, if the tune runs to its end.
        resume: Whether to keep the trials of the result in ``out`` and go on from them.
        in_place: Whether a command may change the real files. By default it sees a private,
            throwaway copy.
        dry_run: Whether to show the plan and stop.
        progress: Whether to print progress to standard error.
        **knobs: Values for any knob, such as ``blas=[1, 2]``. One value fixes the knob, several
            narrow it, and ``"stock"`` takes it out of the search.

    Returns:
        A ``Result``. If it is ``complete``, its ``settings`` are the winner, in which no knob is
        set if nothing beat stock.

    Example:
        >>> import threadbench as tb
        >>> result = tb.tune(lambda: sum(range(1000)), trials=1, budget=4, progress=False)
        >>> result.to_dict()["kind"]
        'tune'
    """
    axes.check_keywords(knobs)
    if save_profile is not None:
        profile.check_replaceable(save_profile)
    study = Tune(
        target,
        ({"batch": batch}, params),
        knobs,
        Request.parse(budget, timeout, seed, out, resume, in_place=in_place),
        TuneOptions(
            phase=phase,
            backend=backend,
            device=device,
            objective=objective,
            for_command=CommandOptions(
                metric=metric,
                higher_is_better=higher_is_better,
                require=require,
                load=load,
                ready=ready,
            ),
            check=check,
            rtol=rtol,
            max_memory=max_memory,
            trials=trials,
            sampler=sampler,
            steps=steps,
        ),
    )
    with keeping_partial(study.recorder, study.default_path):
        study.run(Progress(progress), dry_run)
        if save_profile is not None and study.recorder.document.complete:
            profile.write(save_profile, profile.of(study.recorder.document))
            study.note_profile(save_profile)
    return Result(study.recorder.document)
