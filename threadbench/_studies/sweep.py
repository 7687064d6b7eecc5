"""``sweep``: curves over parameters and knobs, with stock, tuned and CUDA side by side."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from threadbench._errors import InputError
from threadbench._machine.identity import Gpu
from threadbench._measure.engine import Engine
from threadbench._measure.forecast import Cost, Forecast, is_size
from threadbench._measure.messages import OutOfTime, Task, Trouble, Turn
from threadbench._measure.turns import LONG_CALL
from threadbench._records.files import StrPath
from threadbench._records.schema import Missing, Runtime
from threadbench._report.progress import Progress
from threadbench._settings.knobs import POOL_KNOBS
from threadbench._studies import axes, survey
from threadbench._studies.request import Request, Study, point_key
from threadbench._studies.result import Result, keeping_partial
from threadbench._studies.sweep_points import JobPlan, SweepPoint
from threadbench._studies.sweep_run import SweepRun
from threadbench._studies.sweep_search import JobSearches
from threadbench._workloads import backends
from threadbench._workloads.jobs import Offer
from threadbench._workloads.target import resolve

_FEWEST_IN_A_SHARE = 3  # settings of a grid, as each job measures the baseline again
NO_GPU = "No CUDA baseline: torch sees no GPU."


class Sweep(Study):
    def __init__(
        self,
        target: str | Callable[..., Any] | Sequence[str],
        given: Sequence[Mapping[str, Any] | None],
        knobs: Mapping[str, Any],
        request: Request,
        *,
        phase: Any,
        device: Any,
        backend: Any,
        tune: bool,
    ) -> None:
        self.target = resolve(target)
        self._axes = axes.Axes.parse(self.target, *given, as_knobs=knobs)
        self._axes.check_together()
        self._phases, self._devices = axes.names("phase", phase), axes.device_names(device)
        self._backends = axes.backend_names(backend)
        self._tune = tune and len(self._backends) == 1
        if "ranks" in self._axes.knobs:
            self._phases = self._phases or ["step"]
        super().__init__("sweep", self.target.short_name, request)

    def nodes(self) -> int:
        return self._axes.nodes

    def parts(self, most: int) -> int:
        """One for each point. With jobs to spare, a point's grid is shared out as well."""
        with Engine(self.target, None, self.request.timeout) as engine:
            self._begin(engine)
        points, others = len(self._axes.points()), len(self._axes.grid()) - 1
        shares = 1 if self.nodes() else min(most // points, others // _FEWEST_IN_A_SHARE)
        return points * shares if shares > 1 else min(most, points)

    def run(self, progress: Progress, dry_run: bool) -> None:
        request, only = self.request, self._backends[0] if len(self._backends) == 1 else None
        with Engine(self.target, request.budget, request.timeout, only) as engine, progress:
            progress.doing("loading the workload")
            try:
                points = self._points(engine, progress)
            except OutOfTime:
                if not self.recorder.resumed:
                    phases = self._phases or ["all"]
                    asked = [Missing(p, phase) for p in self._axes.points() for phase in phases]
                    self.recorder.document.missing = asked
                self.recorder.warn("The budget ended before the first measurement.")
                points = []
            if points:
                run = SweepRun(points, engine, self.recorder, self.request.seed)
                pairs, seconds = run.schedule()
                run.record_missing()
                planned = {
                    (repr(p.params), ph): n
                    for p, n in zip(points, pairs, strict=True)
                    for ph in p.job.phases
                }
                progress.plan(self.recorder.document, planned, seconds, run.room)
                if not dry_run:
                    self.recorder.save()
                    with contextlib.suppress(OutOfTime):
                        run.run(progress)
            if not dry_run and self.recorder.document.request:
                self.recorder.save()

    def _begin(self, engine: Engine) -> None:
        self._axes = self._axes.typed(survey.signature(engine))
        self._tune = self._tune and not self._axes.knobs
        self.recorder.begin(
            {
                "target": self.target.name,
                "command": bool(self.target.argv),
                "fingerprint": self.target.fingerprint(),
                "params": self._axes.params,
                "knobs": self._axes.knobs,
                "phases": self._phases,
                "devices": self._devices,
                "backends": [name or backends.TORCH for name in self._backends],
                "tune": self._tune,
                "seed": self.request.seed,
            }
        )

    def _points(self, engine: Engine, progress: Progress) -> list[SweepPoint]:
        """The points that have no rows yet, with a forecast for each."""
        self._begin(engine)
        recorder, everywhere, part = self.recorder, self._axes.points(), self.request.part
        if recorder.document.complete:
            return []
        share, shares = 0, 1
        if part and part.count > len(everywhere):
            shares, (share, at) = part.count // len(everywhere), divmod(part.index, len(everywhere))
            everywhere = [everywhere[at]]
        elif part:
            everywhere = part.own(everywhere)
        try:
            small, offers = survey.offers(engine, everywhere)
        except Trouble as trouble:
            recorder.put_failure(self.target.name, everywhere[0], trouble.reason)
            return []
        phases = axes.chosen_phases(self._phases, offers)
        several = self._backends if len(self._backends) > 1 else []
        served = {
            f"{job} {name}": own
            for job in phases
            for name in several or [None]
            if (own := backends.adapted(name, offers[job]))
        }
        if several and not all(offers[job].is_model for job in phases):
            raise InputError(f"{self.target.name} has no backends: only a tb.Model has")
        self._axes.check_offered(served, self.target)
        devices, gpus = self._choose_devices(engine, offers)
        jobs = [
            JobPlan(
                job, phases[job], offers[job], Forecast(offers[job]), [], devices, small, several
            )
            for job in phases
        ]
        have = {point_key(row.params, row.phase) for row in recorder.document.rows}
        have |= part.done if part else set()
        points = [
            SweepPoint(params, job)
            for params in everywhere
            for job in jobs
            if point_key(params, job.phases[0]) not in have
        ]
        runtimes: list[Runtime] = []
        for job in jobs:
            progress.doing(f"timing {job.name} for the plan")
            runtimes = self._probe(engine, job, points) or runtimes
        recorder.describe(runtimes, gpus)
        grid = self._clipped(runtimes).grid()
        largest_batch = max(self._axes.params.get("batch", [1]))
        for job in jobs:
            job.grid = [grid[0], *grid[1:][share::shares]]
            if self._tune and "cpu" in devices:
                job.searches = JobSearches(
                    job=job.name,
                    phase=job.phases[-1],
                    offer=job.offer,
                    forecast=job.forecast,
                    engine=engine,
                    recorder=recorder,
                    seed=self.request.seed,
                    warm_params=job.warm_params,
                    largest_batch=largest_batch,
                )
        recorder.document.complete = not points
        return points

    def _choose_devices(
        self, engine: Engine, offers: Mapping[str, Offer]
    ) -> tuple[list[str], tuple[Gpu, ...]]:
        asked = [name for name in self._devices or () if name != "cpu"]
        if (gpus := survey.gpus(engine, asked, offers)) is None:
            return ["cpu"], ()
        if self._devices is None and not gpus:
            self.recorder.warn(NO_GPU)
        return self._devices or (["cpu", "cuda"] if gpus else ["cpu"]), gpus

    def _probe(self, engine: Engine, job: JobPlan, points: list[SweepPoint]) -> list[Runtime]:
        """Time stock where it is small, and one step along each axis but the batch.

        A model's time may be mostly a fixed cost, so while its calls are short the batch is raised
        towards the smallest that was asked for. Not on a backend, which would compile for each.
        """
        probes = [job.small]
        for name, values in self._axes.params.items():
            sizes = sorted(filter(is_size, values))
            if len(sizes) > 2 and not (name == "batch" and job.offer.sample_bytes):
                probes.append(job.small | {name: sizes[1]})
        runtimes: list[Runtime] = []
        device = "cpu" if "cpu" in job.devices else job.devices[0]
        for params in probes:
            try:
                block = engine.block(
                    survey.SEARCH_STOCK, Task(params, job.name, device=device), Turn()
                )
                runtimes = engine.ask(survey.SEARCH_STOCK, "runtimes")
            except Trouble as trouble:
                for point in points:
                    if point.job is job and point.params == params:
                        point.stock_trouble = trouble
            else:
                cost = Cost(block.call_seconds, block.peak_bytes)
                job.forecast.note("stock" if device == "cpu" else device, params, cost, None)
                batch, least = params.get("batch", 0), min(self._axes.params.get("batch", [0]))
                is_line = params == job.small | {"batch": batch} and not engine.backend
                if is_line and 0 < 4 * batch <= least and cost.seconds < LONG_CALL:
                    larger = params | {"batch": 4 * batch}
                    # A probe is not worth the risk that its forecast of memory is low.
                    if job.forecast.cost("stock", larger).peak_bytes < engine.room() / 2:
                        probes.append(larger)
        return runtimes

    def _clipped(self, runtimes: list[Runtime]) -> axes.Axes:
        """The axes without counts that a runtime cannot have."""
        knobs, budget = dict(self._axes.knobs), self.recorder.machine.cpu_budget
        for name in knobs.keys() & {*POOL_KNOBS, "workers", "instances", "ranks"}:
            for each in runtimes:
                if (
                    each.knob == name
                    and each.maximum
                    and max(n or 0 for n in knobs[name]) > each.maximum
                ):
                    knobs[name] = list(
                        dict.fromkeys(n and min(n, each.maximum) for n in knobs[name])
                    )
                    self.recorder.warn(
                        f"{name} stops at {each.maximum}, the maximum of {each.library}."
                    )
            if max(n or 0 for n in knobs[name]) > budget:
                self.recorder.warn(f"{name} above {budget} oversubscribes the CPU budget.")
        return replace(self._axes, knobs=knobs)


def sweep(
    target: str | Callable[..., Any] | Sequence[str],
    *,
    batch: Any = None,
    params: Mapping[str, Any] | None = None,
    phase: str | Sequence[str] | None = None,
    device: str | Sequence[str] | None = None,
    backend: str | Sequence[str] | None = None,
    tune: bool = True,
    budget: float | str | None = None,
    timeout: float | str | None = None,
    seed: int = 0,
    out: StrPath | None = None,
    resume: bool = False,
    dry_run: bool = False,
    progress: bool = True,
    **knobs: Any,
) -> Result:
    """Measure ``target`` at each combination of parameters: stock against tuned, or over knobs.

    ``target`` is a built-in name, ``"file.py:function"``, a function, or a command as a list. Each
    parameter and knob takes a value, a list, or a range such as ``"1..256"``. Giving any knob,
    or several backends, makes that an axis in place of the search.
    With ``out`` the result is saved as it grows.
    """
    axes.check_keywords(knobs)
    study = Sweep(
        target,
        ({"batch": batch}, params),
        knobs,
        Request.parse(budget, timeout, seed, out, resume),
        phase=phase,
        device=device,
        backend=backend,
        tune=tune,
    )
    with keeping_partial(study.recorder, study.default_path):
        study.run(Progress(progress), dry_run)
    return Result(study.recorder.document)
