"""What the two sides of a comparison are, and the cases that they make."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from threadbench._builtin.backends import NAMES, checked
from threadbench._errors import InputError
from threadbench._measure.engine import Engine
from threadbench._measure.messages import MeasureError
from threadbench._measure.turns import Side
from threadbench._records import profile
from threadbench._secrets import hidden, is_secret, stand_in
from threadbench._settings.ranges import assignments
from threadbench._settings.settings import Settings, values
from threadbench._settings.values import STOCK, spell_all
from threadbench._studies import axes
from threadbench._studies.benchmarks import CheckedBenchmark, jobs_of, one_device
from threadbench._studies.case import Case, side_for
from threadbench._studies.recorder import Recorder

Given = Settings | Mapping[str, Any] | str | Sequence[str] | None


@dataclass(frozen=True)
class Change:
    """The knobs and parameters that one side sets."""

    given: dict[str, Any] = field(default_factory=dict)
    knobs: frozenset[str] = frozenset()  # the names that are surely knobs, and not parameters

    @classmethod
    def parse(cls, given: Given) -> Change:
        """Parse a side from ``Settings``, a mapping, a profile's path or text like ``blas=1``."""
        if isinstance(given, Settings):
            return cls(values(given), frozenset(values(given)))
        if given is None or isinstance(given, Mapping):
            return cls(dict(given or {}))
        knobs: set[str] = set()
        from_profiles: dict[str, Any] = {}
        pairs = []
        for text in [given] if isinstance(given, str) else given:
            if text.endswith(".toml") and "=" not in text:
                read = profile.read(text)
                from_profiles |= read.settings | read.params
                knobs |= read.settings.keys() - read.params.keys()
            elif text != STOCK:
                pairs += re.split(r"[,\s]+(?=[\w-]+=)", text.strip())
        return cls(from_profiles | assignments(pairs, "--a or --b"), frozenset(knobs))

    def __str__(self) -> str:
        given = {k: stand_in(k, v) if is_secret(k, v) else v for k, v in self.given.items()}
        return hidden(spell_all(given)) or STOCK

    def applied(self, benchmark: CheckedBenchmark) -> CheckedBenchmark:
        given = dict(self.given)
        device = one_device(given.pop("device", benchmark.device))
        # Any other value is for a parameter of the user's that has the same name.
        backend = (
            checked(given.pop("backend")) if given.get("backend") in NAMES else benchmark.backend
        )
        single = {name: v if isinstance(v, str) else [v] for name, v in given.items()}
        knobs = {name: single.pop(name) for name in self.knobs}
        own = axes.Axes.parse(benchmark.target, single, as_knobs=knobs)
        for name, listed in (own.params | own.knobs).items():
            if len(listed) > 1:
                raise InputError(f"a side takes one value of {name}: list several with --set")
        both = replace(
            benchmark.axes,
            params=benchmark.axes.params | own.params,
            knobs=benchmark.axes.knobs | own.knobs,
        )
        both.check_together()
        return replace(benchmark, axes=both, device=device, backend=backend)


def check_changes(benchmark: CheckedBenchmark, changes: Sequence[Change]) -> None:
    given = benchmark.axes.params | benchmark.axes.knobs
    for name in (
        *(k for k, listed in given.items() if len(listed) > 1),
        *benchmark.axes.combined_knobs,
    ):
        if any(name in change.given for change in changes):
            raise InputError(
                f"{name} has several values in {benchmark.name}, so a side cannot set it"
            )


def _points(
    benchmark: CheckedBenchmark, shared: CheckedBenchmark
) -> list[tuple[dict[str, Any], Settings]]:
    """Return a side's points, in an order that depends only on what both sides share."""

    def ordered(own: dict[str, list[Any]]) -> dict[str, list[Any]]:
        names = (*shared.axes.params, *shared.axes.knobs, *own)
        return {name: own[name] for name in names if name in own}

    asked = replace(
        benchmark.axes, params=ordered(benchmark.axes.params), knobs=ordered(benchmark.axes.knobs)
    )
    return [(point, each) for point in asked.as_listed() for each in asked.every_setting()]


def cases_of(
    engine: Engine,
    recorder: Recorder,
    key: str,
    shared: CheckedBenchmark,
    sides: Sequence[CheckedBenchmark],
    labels: Sequence[str],
) -> list[Case]:
    """Return one benchmark's cases. ``sides`` must have been through ``with_types``."""
    points = [_points(benchmark, shared) for benchmark in sides]
    if len(points[0]) != len(points[1]):
        raise InputError(f"the two sides of {shared.name} read its parameters' values differently")
    jobs = []
    failed = []
    for benchmark, label, own in zip(sides, labels, points, strict=True):
        try:
            jobs.append(jobs_of(engine, benchmark))
        except MeasureError as error:
            failed.append(Side(label, benchmark.task(own[0][0], "", own[0][1]), error=error))
    if failed:
        return [Case.broken(key, shared.name, failed)]
    common = [
        job for job in jobs[0] if job in jobs[1] and jobs[0][job].phases == jobs[1][job].phases
    ]
    if not common:
        named = (", ".join(p for info in own.values() for p in info.phases) for own in jobs)
        raise InputError(f"the sides have no phase in common: {' against '.join(named)}")
    for label, infos in zip(labels, jobs, strict=True):
        if alone := [job for job in infos if job not in common]:
            recorder.warn(f"Only {label} has {', '.join(alone)} in {shared.name}: not compared.")
    varied = [name for name, listed in sides[0].axes.knobs.items() if len(listed) > 1]
    varied += sides[0].axes.combined_knobs
    return [
        Case(
            f"{key}.{number}",
            shared.name,
            replace(jobs[0][job], backend=None),  # each side has its own
            [
                side_for(label, benchmark.task(params, job, settings), infos[job])
                for label, benchmark, infos, (params, settings) in zip(
                    labels, sides, jobs, pair, strict=True
                )
            ],
            variant=spell_all({name: getattr(pair[0][1], name) for name in varied}) or None,
        )
        for number, pair in enumerate(zip(*points, strict=True), 1)
        for job in common
    ]
