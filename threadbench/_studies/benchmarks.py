"""Validating the benchmarks that ``run`` and ``compare`` measure, and listing their jobs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from threadbench._builtin.registry import resolve
from threadbench._errors import InputError
from threadbench._measure.engine import Engine
from threadbench._measure.messages import Task
from threadbench._records.suite import REPEATS, Suite
from threadbench._secrets import MASK, hidden, is_secret
from threadbench._settings.settings import Settings
from threadbench._settings.values import Params
from threadbench._studies import axes, survey
from threadbench._studies.study import Part
from threadbench._workloads.jobs import JobInfo
from threadbench._workloads.target import Target

MAX_POINTS = 20_000
Locator = Callable[[str], contextlib.AbstractContextManager[object]]


@dataclass(frozen=True)
class CheckedBenchmark:
    """A benchmark, validated as far as is possible without loading its target in a worker."""

    name: str
    target: Target
    axes: axes.Axes
    phases: list[str] | None
    device: str = "cpu"
    backend: str | None = None
    repeats: int = REPEATS
    at: Locator = contextlib.nullcontext  # adds a key's place in the file to an error
    is_optional: bool = False  # the benchmark is skipped if its device is missing

    def task(self, params: Params, job: str, settings: Settings) -> Task:
        return Task(params, job, settings, self.device, self.target, self.backend)

    @property
    def stock(self) -> Task:
        return self.task({}, "", Settings())


def one_device(given: str | None) -> str:
    names = axes.device_names(given) or ["cpu"]
    if len(names) > 1:
        raise InputError(f"give one device, not {given}")
    return names[0]


def checked_benchmarks(suite: Suite) -> list[CheckedBenchmark]:
    benchmarks = []
    points = 0
    for written in suite.benchmarks:
        with written.at("target"):
            target = resolve(written.target, suite.folder)
        for name, given in written.params.items():
            with written.at(f"params.{name}"):
                axes.Axes.parse(target, {name: given})
        for name, given in written.settings.items():
            with written.at(f"settings.{name}"):
                axes.Axes.parse(target, as_knobs={name: given})
        with written.at("device"):
            device = one_device(written.device)
        with written.at("backend"):
            backend = axes.one_backend(written.backend)
        with written.at():
            asked = axes.Axes.parse(target, written.params, as_knobs=written.settings)
            asked.check_together()
        with written.at("combinations"):
            asked = asked.with_combinations(written.combinations)
        with written.at():
            if (points := points + asked.size) > MAX_POINTS:
                raise InputError(
                    f"the suite is too large: the limit is {MAX_POINTS:,} combinations"
                )
            phases = axes.names("phase", written.phase)
        benchmarks.append(
            CheckedBenchmark(
                written.name,
                target,
                asked,
                phases,
                device,
                backend,
                written.repeats,
                written.at,
                written.optional,
            )
        )
    return benchmarks


def own_keys(sizes: Sequence[int], part: Part | None) -> dict[int, set[str]]:
    """Return the keys of the cases that this run is to measure, by their benchmark's number."""
    every = [
        (n, f"r{n}.{point}") for n, size in enumerate(sizes, 1) for point in range(1, size + 1)
    ]
    keys: dict[int, set[str]] = {}
    for number, key in part.own(every) if part else every:
        keys.setdefault(number, set()).update({key, f"r{number}"})
    return keys


def _masked(name: str, given: Any) -> Any:
    if isinstance(given, list):
        return [_masked(name, each) for each in given]
    return MASK if is_secret(name, given) else hidden(given) if isinstance(given, str) else given


def describe_suite(suite: Suite, benchmarks: Sequence[CheckedBenchmark]) -> dict[str, Any]:
    """Return a suite as a result's request records it, with secrets masked."""
    as_written = suite.as_data()["benchmarks"]
    for data, benchmark in zip(as_written, benchmarks, strict=True):
        data["target"] = benchmark.target.name  # in which a command's secrets are masked
        if "params" in data:
            data["params"] = {name: _masked(name, given) for name, given in data["params"].items()}
    fingerprints = dict.fromkeys(
        filter(None, (benchmark.target.fingerprint() for benchmark in benchmarks))
    )
    return {"target": suite.name, "benchmarks": as_written, "fingerprint": list(fingerprints)}


def with_types(engine: Engine, benchmark: CheckedBenchmark) -> CheckedBenchmark:
    """Return ``benchmark`` with its parameters checked against the target's signature."""
    with benchmark.at("target"):
        signature = survey.signature(engine, benchmark.stock)
    for name, given in benchmark.axes.params.items():
        with benchmark.at(f"params.{name}"):
            for value in () if signature.leaves_to_knob(name) else given:
                signature.value(name, value)
    with benchmark.at("params"):
        return replace(benchmark, axes=benchmark.axes.typed(signature))


def lacks_optional_device(engine: Engine, benchmark: CheckedBenchmark) -> bool:
    if not benchmark.is_optional or benchmark.device == "cpu":
        return False
    visible = engine.runner(survey.SEARCH_STOCK, benchmark.stock).gpus()
    return int(benchmark.device.partition(":")[2] or 0) >= len(visible)


def jobs_of(engine: Engine, benchmark: CheckedBenchmark) -> dict[str, JobInfo]:
    """Return a benchmark's requested jobs, each with only its requested phases.

    Raises MeasureError if the target's set-up fails.
    """
    points = benchmark.axes.points()
    with benchmark.at("params"):
        infos = survey.job_infos(engine, points, benchmark.stock)[1]
    with benchmark.at("phase"):
        phases = axes.chosen_phases(benchmark.phases, infos)
    chosen = {job: replace(infos[job], phases=own) for job, own in phases.items()}
    with benchmark.at("settings"):
        benchmark.axes.check_offered(chosen, benchmark.target)
    with benchmark.at("device"):
        if benchmark.device != "cpu":
            survey.gpus(engine, [benchmark.device], chosen, benchmark.stock)
    return chosen
