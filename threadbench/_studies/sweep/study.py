"""``sweep``: curves over parameters and knobs, with stock, tuned and CUDA side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from threadbench._builtin import backends
from threadbench._builtin.registry import GivenTarget, resolve
from threadbench._measure.engine import Engine
from threadbench._measure.messages import OutOfTime
from threadbench._records.files import StrPath
from threadbench._records.schema import Missing
from threadbench._report.progress import Progress
from threadbench._studies import axes, survey
from threadbench._studies.protection import protecting
from threadbench._studies.result import Result, keeping_partial
from threadbench._studies.study import Request, Study
from threadbench._studies.sweep.cases import SweepCase
from threadbench._studies.sweep.plan import SweepRequest, cases_for
from threadbench._studies.sweep.run import SweepRun
from threadbench._workloads.command import Command
from threadbench._workloads.service import CommandOptions, Service

_FEWEST_IN_A_SHARE = 3  # settings of a grid, as each job measures the baseline again


class Sweep(Study):
    """The study behind ``sweep``: each job at each point, over a grid of knobs or with a search."""

    def __init__(
        self,
        target: GivenTarget,
        given: Sequence[Mapping[str, object] | None],
        knobs: Mapping[str, object],
        request: Request,
        *,
        phase: object,
        device: object,
        backend: object,
        tune: bool,
        for_command: CommandOptions,
    ) -> None:
        self.target = for_command.applied_to(resolve(target))
        self._for_command = for_command
        tune = tune and not isinstance(self.target, Service)  # a short search cannot restart one
        parsed = axes.Axes.parse(self.target, *given, as_knobs=knobs)
        parsed.check_together()
        phases = axes.names("phase", phase) or (["step"] if "ranks" in parsed.knobs else None)
        devices = axes.device_names(device)
        names = axes.backend_names(backend)
        self._asked = SweepRequest(parsed, phases, devices, names, tune and len(names) == 1)
        super().__init__("sweep", self.target.short_name, request)

    def nodes(self) -> int:
        return self._asked.axes.nodes

    def parts(self, most: int) -> int:
        """Return how many Slurm jobs to use: one for each point, or more if grids can be split."""
        with Engine(self.target, None, self.request.timeout) as engine:
            self._begin(engine)
        points = len(self._asked.axes.points())
        others = len(self._asked.axes.grid()) - 1
        shares = 1 if self.nodes() else min(most // points, others // _FEWEST_IN_A_SHARE)
        return points * shares if shares > 1 else min(most, points)

    def run(self, progress: Progress, dry_run: bool) -> None:
        request = self.request
        only = self._asked.backends[0] if len(self._asked.backends) == 1 else None
        with (
            protecting(
                self.target, self.recorder, self._stops_runs() and not request.in_place
            ) as views,
            Engine(self.target, request.budget, request.timeout, only, views) as engine,
            progress,
        ):
            if cases := self._plan(engine, progress):
                run = SweepRun(cases, engine, self.recorder, request.seed, progress)
                run.show_plan()
                if not dry_run:
                    run.run()
        if not dry_run and self.recorder.document.request:
            self.recorder.save()

    def _stops_runs(self) -> bool:
        """Return whether a command may be stopped midway, as in a search or for any service."""
        given = self._asked.axes
        has_knobs = given.knobs or given.params.keys() - set(self.target.placeholders)
        return isinstance(self.target, Service) or (self._asked.tune and not has_knobs)

    def _plan(self, engine: Engine, progress: Progress) -> list[SweepCase]:
        progress.doing("loading the workload")
        try:
            self._begin(engine)
            if self.recorder.document.complete:
                return []
            return cases_for(self._asked, engine, self.recorder, self.request.part, progress)
        except OutOfTime:
            every = product(self._asked.axes.points(), self._asked.phases or ["all"])
            self._note_late_start([Missing(params, phase) for params, phase in every])
            return []

    def _begin(self, engine: Engine) -> None:
        typed = self._asked.axes.typed(survey.signature(engine))
        asked = self._asked = replace(
            self._asked, axes=typed, tune=self._asked.tune and not typed.knobs
        )
        self.recorder.begin(
            {
                "target": self.target.name,
                "command": isinstance(self.target, Command),
                "fingerprint": self.target.fingerprint(),
                "params": typed.params,
                "knobs": typed.knobs,
                "phases": asked.phases,
                "devices": asked.devices,
                "backends": [name or backends.TORCH for name in asked.backends],
                "tune": asked.tune,
                "seed": self.request.seed,
                **self._for_command.described(),
            }
        )


def sweep(
    target: GivenTarget,
    *,
    batch: object = None,
    params: Mapping[str, object] | None = None,
    phase: str | Sequence[str] | None = None,
    device: str | Sequence[str] | None = None,
    backend: str | Sequence[str] | None = None,
    tune: bool = True,
    metric: str | None = None,
    higher_is_better: bool = False,
    require: str | Sequence[str] | None = None,
    load: str | Sequence[str] | None = None,
    ready: int | str | None = None,
    budget: float | str | None = None,
    timeout: float | str | None = None,
    seed: int = 0,
    out: StrPath | None = None,
    resume: bool = False,
    in_place: bool = False,
    dry_run: bool = False,
    progress: bool = True,
    **knobs: object,
) -> Result:
    """Measure ``target`` at each combination of parameters: stock against tuned, or over knobs.

    Each parameter and knob takes a value, a list, or a range such as ``"1..256"``. Giving any
    knob, or several backends, makes that an axis in place of the search.

    Args:
        target: A built-in name, ``"file.py:function"``, ``"module:function"``, a function, a
            ``Model``, or a command as a list.
        batch: The batch sizes to measure.
        params: Values for the function's parameters or the command's placeholders, by name.
        phase: The phase or phases to measure, such as ``"forward"``. By default, all of them.
        device: One or more of ``"cpu"``, ``"cuda"`` and ``"cuda:N"``. By default, the CPU and a
            GPU if the target can use one.
        backend: One or more of ``"torch"`` (the default), ``"torch-compile"``, ``"onnxruntime"``,
            ``"jax"`` and ``"tensorflow"``, to run a model on.
        tune: Whether to search for faster settings and measure them beside stock.
        metric: A regular expression for a number that the command or its load prints. The last
            match is judged in place of time.
        higher_is_better: Whether a larger ``metric`` is better, as for a rate.
        require: One or more limits on printed numbers, each written as ``"REGEX < NUMBER"``.
        load: A command that sends requests to the target, which is then run as a service.
        ready: The port or URL at which the service answers once it has started.
        budget: The time to end within, as seconds or as text such as ``"5m"``.
        timeout: How long a worker may go without answering before it counts as hung.
        seed: The seed for the search and the order of turns.
        out: A JSON file in which the result is saved as it grows.
        resume: Whether to measure only what the result in ``out`` still lacks.
        in_place: Whether a service, or a command that is searched, may change the real files. By
            default it sees a private copy.
        dry_run: Whether to show the plan and stop.
        progress: Whether to print progress to standard error.
        **knobs: The values to measure for any knob, such as ``blas=[1, 2]``.

    Returns:
        A ``Result`` with a row for each combination of parameters, phase and settings.

    Example:
        >>> import threadbench as tb
        >>> result = tb.sweep(
        ...     lambda n: sum(range(n)), params={"n": [100, 1000]}, tune=False, progress=False
        ... )
        >>> sorted((row["params"]["n"], row["label"]) for row in result.rows)
        [(100, 'stock'), (1000, 'stock')]
    """
    axes.check_keywords(knobs)
    study = Sweep(
        target,
        ({"batch": batch}, params),
        knobs,
        Request.parse(budget, timeout, seed, out, resume, in_place=in_place),
        phase=phase,
        device=device,
        backend=backend,
        tune=tune,
        for_command=CommandOptions(
            metric=metric,
            higher_is_better=higher_is_better,
            require=require,
            load=load,
            ready=ready,
        ),
    )
    with keeping_partial(study.recorder, study.default_path):
        study.run(Progress(progress), dry_run)
    return Result(study.recorder.document)
