"""Turning the arguments of ``compare`` into the two sides of each benchmark."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from threadbench._builtin.registry import resolve
from threadbench._builtin.suites import is_suite, read_suite
from threadbench._errors import InputError
from threadbench._settings.ranges import assignments
from threadbench._studies import axes
from threadbench._studies.benchmarks import (
    CheckedBenchmark,
    checked_benchmarks,
    describe_suite,
    one_device,
)
from threadbench._studies.compare.revisions import Revisions
from threadbench._studies.compare.sides import Change, check_changes


@dataclass(frozen=True)
class BothSides:
    """The arguments of a comparison that apply to both of its sides."""

    given: Mapping[str, Any] = field(default_factory=dict)  # parameters and knobs
    texts: Sequence[str] = ()  # the arguments of --set
    filters: Sequence[str] = ()
    phase: Any = None
    backend: str | None = None
    device: str | None = None

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class ComparePlan:
    """The two sides of each benchmark, and how the result names them."""

    word: str  # for the name of the result's file
    described: dict[str, Any]  # for the result's request
    shared: list[CheckedBenchmark]  # each benchmark, before a side has changed it
    sides: list[list[CheckedBenchmark]]
    labels: list[str] = field(default_factory=list)
    slurm: Mapping[str, str] = field(default_factory=dict)


def distinct(labels: Sequence[str]) -> list[str]:
    return list(labels) if labels[0] != labels[1] else [f"{labels[0]} ({side})" for side in "ab"]


def _of_suite(name: str, both: BothSides) -> ComparePlan:
    if both.given:
        raise InputError("a suite has its own parameters: use --set NAME.params.KEY=VALUE")
    overrides = list(both.texts)
    if phases := axes.names("phase", both.phase):
        overrides.append(f"phase={','.join(phases)}")
    if both.backend:
        overrides.append(f"backend={both.backend}")
    if both.device:
        overrides.append(f"device={both.device}")
    read = read_suite(name, overrides, both.filters)
    benchmarks = checked_benchmarks(read)
    sides = [[benchmark, benchmark] for benchmark in benchmarks]
    return ComparePlan(
        Path(name).stem, describe_suite(read, benchmarks), benchmarks, sides, slurm=read.slurm
    )


def _of_targets(subjects: Sequence[Any], both: BothSides) -> ComparePlan:
    if both.filters:
        raise InputError("--filter selects a suite's benchmarks: give a suite")
    targets = [resolve(each) for each in subjects]
    asked = [axes.Axes.parse(each, both.given, assignments(both.texts)) for each in targets]
    asked[0].check_together()
    phases = axes.names("phase", both.phase)
    backend = axes.one_backend(both.backend)
    benchmarks = [
        CheckedBenchmark(target.name, target, own, phases, one_device(both.device), backend)
        for target, own in zip(targets, asked, strict=True)
    ]
    described = {
        "target": " against ".join(each.name for each in targets),
        "targets": [each.name for each in targets],
        "fingerprint": [each.fingerprint() for each in targets],
        "params": asked[0].params,
        "knobs": asked[0].knobs,
        "phases": phases,
        "backend": both.backend,
        "device": both.device,
    }
    return ComparePlan(
        targets[-1].short_name, described, benchmarks[:1], [[benchmarks[0], benchmarks[-1]]]
    )


def _labels(aspects: Sequence[Sequence[str]]) -> list[str]:
    """Return a label for each of two sides, made of the aspects in which the sides differ.

    Each aspect, such as the git revision, has a name for each side. If none differs, the first
    aspect is used.
    """
    telling = [names for names in aspects if names[0] != names[1]] or aspects[:1]
    return distinct([" ".join(words) for words in zip(*telling, strict=True)])


def plan_of(
    subjects: Sequence[Any], both: BothSides, changes: Sequence[Change], revisions: Revisions | None
) -> ComparePlan:
    if not any(isinstance(each, str) and is_suite(each) for each in subjects):
        plan = _of_targets(subjects, both)
    elif len(subjects) == 1:
        plan = _of_suite(subjects[0], both)
    else:
        raise InputError("a suite is run on both sides: give it alone, with --git or --a, --b")
    sides = []
    for pair in plan.sides:
        check_changes(pair[0], changes)
        sides.append(
            [change.applied(benchmark) for change, benchmark in zip(changes, pair, strict=True)]
        )
    spelled = [str(each) for each in changes]
    aspects: list[Sequence[str]] = []
    if len(subjects) == 2:
        aspects.append([each.target.name for each in sides[0]])
    if revisions:
        aspects.append(revisions.names)
    described = plan.described | {"commits": revisions and revisions.commits, "changes": spelled}
    return replace(plan, described=described, sides=sides, labels=_labels([*aspects, spelled]))
