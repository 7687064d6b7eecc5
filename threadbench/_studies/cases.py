"""From benchmarks to cases: the points and jobs that ``run`` and ``compare`` measure."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from threadbench._errors import InputError
from threadbench._measure.engine import Engine
from threadbench._measure.messages import Task, Trouble, Turn
from threadbench._measure.rows import call_seconds, rows_of
from threadbench._measure.turns import Side
from threadbench._records.schema import Missing, Row
from threadbench._records.suite import REPEATS, Suite
from threadbench._settings.knobs import spell_all
from threadbench._settings.settings import Settings
from threadbench._studies import axes, survey
from threadbench._studies.recorder import SET_UP, Recorder
from threadbench._studies.request import Part
from threadbench._workloads.jobs import Offer
from threadbench._workloads.target import Target, resolve

MAX_POINTS = 20_000
Locator = Callable[[str], contextlib.AbstractContextManager[object]]


@dataclass(frozen=True)
class Entry:
    """A benchmark, checked as far as it can be without a worker."""

    name: str
    target: Target
    axes: axes.Axes
    phases: list[str] | None
    device: str = "cpu"
    backend: str | None = None
    repeats: int = REPEATS
    at: Locator = contextlib.nullcontext  # adds a key's place in the file to an error

    def task(self, params: dict[str, Any], job: str, settings: Settings) -> Task:
        return Task(params, job, settings, self.device, self.target, self.backend)

    @property
    def stock(self) -> Task:
        return self.task({}, "", Settings())


def one_device(given: str | None) -> str:
    names = axes.device_names(given) or ["cpu"]
    if len(names) > 1:
        raise InputError(f"give one device, not {given}")
    return names[0]


def entries_of(suite: Suite) -> list[Entry]:
    found, points = [], 0
    for benchmark in suite.benchmarks:
        with benchmark.at("target"):
            target = resolve(benchmark.target, suite.folder)
        for name, given in benchmark.params.items():
            with benchmark.at(f"params.{name}"):
                axes.Axes.parse(target, {name: given})
        for name, given in benchmark.settings.items():
            with benchmark.at(f"settings.{name}"):
                axes.Axes.parse(target, as_knobs={name: given})
        with benchmark.at("device"):
            device = one_device(benchmark.device)
        with benchmark.at("backend"):
            backend = axes.one_backend(benchmark.backend)
        with benchmark.at():
            asked = axes.Axes.parse(target, benchmark.params, as_knobs=benchmark.settings)
            asked.check_together()
            if (points := points + asked.size) > MAX_POINTS:
                raise InputError(
                    f"the suite is too large: the limit is {MAX_POINTS:,} combinations"
                )
            phases = axes.names("phase", benchmark.phase)
        found.append(
            Entry(
                benchmark.name,
                target,
                asked,
                phases,
                device,
                backend,
                benchmark.repeats,
                benchmark.at,
            )
        )
    return found


def own_keys(sizes: Sequence[int], part: Part | None) -> dict[int, set[str]]:
    """The keys of the cases that this run is to measure, by the number of their benchmark."""
    every = [
        (n, f"r{n}.{point}") for n, size in enumerate(sizes, 1) for point in range(1, size + 1)
    ]
    found: dict[int, set[str]] = {}
    for number, key in part.own(every) if part else every:
        found.setdefault(number, set()).update({key, f"r{number}"})
    return found


def described(suite: Suite, entries: Sequence[Entry]) -> dict[str, Any]:
    """A suite as a result's request has it."""
    benchmarks = suite.as_data()["benchmarks"]
    for data, entry in zip(benchmarks, entries, strict=True):
        data["target"] = entry.target.name  # in which a command's secrets are masked
    fingerprints = dict.fromkeys(filter(None, (entry.target.fingerprint() for entry in entries)))
    return {"target": suite.name, "benchmarks": benchmarks, "fingerprint": list(fingerprints)}


def typed(engine: Engine, entry: Entry) -> Entry:
    """With its parameters checked against the target's own."""
    with entry.at("target"):
        signature = survey.signature(engine, entry.stock)
    for name, given in entry.axes.params.items():
        with entry.at(f"params.{name}"):
            for value in () if signature.leaves_to_knob(name) else given:
                signature.value(name, value)
    with entry.at("params"):
        return replace(entry, axes=entry.axes.typed(signature))


def jobs_of(engine: Engine, entry: Entry) -> dict[str, Offer]:
    """The jobs that were asked for, each with those of its phases that were. May raise Trouble."""
    points = entry.axes.points()
    with entry.at("params"):
        offers = survey.offers(engine, points, entry.stock)[1]
    with entry.at("phase"):
        phases = axes.chosen_phases(entry.phases, offers)
    chosen = {job: replace(offers[job], phases=own) for job, own in phases.items()}
    with entry.at("settings"):
        entry.axes.check_offered(chosen, entry.target)
    with entry.at("device"):
        if entry.device != "cpu":
            survey.gpus(engine, [entry.device], chosen, entry.stock)
    return chosen


def side(label: str, task: Task, offer: Offer) -> Side:
    lacking = offer.lacks(task.settings)
    reason = f"{offer.backend or 'this phase'} does not offer {', '.join(lacking)}"
    return Side(label, task, trouble=Trouble("skipped", reason) if lacking else None)


@dataclass(eq=False)
class Case:
    """One job at one point. Its ``key`` is the same in every run of the same request."""

    key: str
    name: str
    offer: Offer
    sides: list[Side]
    repeats: int = REPEATS
    variant: str | None = None
    pair_seconds: float = field(default=0.0, init=False)  # what its last pair took

    def row_id(self, phase: str, index: int) -> str:
        return f"{self.key}.{phase}.{index}"

    @property
    def title(self) -> str:
        words = (self.name, spell_all(self.sides[0].task.params), "/".join(self.offer.phases))
        return " ".join(filter(None, words))

    def learn(self) -> None:
        """Take what has been measured as the forecast for the next pair."""
        for each in self.sides:
            each.seconds = call_seconds(each) if each.blocks else 0.0

    def rows(self, phase: str) -> list[Row]:
        def row_id(side: Side) -> str:
            return self.row_id(phase, next(at for at, s in enumerate(self.sides) if s is side))

        return rows_of(self.sides, phase, self.name, self.offer, row_id)

    def missing(self) -> list[Missing]:
        params = self.sides[0].task.params
        return [Missing(params, phase, workload=self.name) for phase in self.offer.phases]


def broken(key: str, name: str, sides: Sequence[Side]) -> Case:
    """The case of a benchmark that failed before it could even name its phases."""
    return Case(key, name, Offer((SET_UP,)), list(sides))


class Introductions:
    """Meets each target once before it is timed, to learn its runtimes.

    A command is run for that, which also warms the caches that its first timed run would lack.
    """

    def __init__(self, engine: Engine, recorder: Recorder) -> None:
        self._engine, self._recorder = engine, recorder
        self._met: set[Target] = set()
        self._runtimes = {each.library: each for each in recorder.runtimes}

    def meet(self, case: Case) -> None:
        for each in case.sides:
            target = self._engine.target_of(each.task)
            stock = replace(each.task, settings=Settings())
            if each.trouble is None and target not in self._met and target.argv:
                self._met.add(target)
                with contextlib.suppress(Trouble):  # its row will meet the same, and say so
                    self._engine.block(survey.SEARCH_STOCK, stock, Turn())
                self.note(stock)

    def note(self, task: Task) -> None:
        """Record what the worker that surveyed a target has loaded."""
        engine, gpus = self._engine, self._recorder.machine.gpus
        with contextlib.suppress(Trouble):
            loaded = engine.ask(survey.SEARCH_STOCK, "runtimes", about=task)
            self._runtimes = {each.library: each for each in loaded} | self._runtimes
            if task.device != "cpu":
                gpus = engine.ask(survey.SEARCH_STOCK, "gpus", about=task)
        self._recorder.describe(list(self._runtimes.values()), gpus)
