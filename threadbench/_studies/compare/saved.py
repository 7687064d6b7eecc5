"""Comparing two saved results, whose measurements were made separately and are not paired."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from statistics import median

from msgspec.structs import replace

from threadbench._errors import InputError
from threadbench._records.schema import MEMORY, Document, Environment, Metric, Row
from threadbench._records.verdicts import with_metric_speedup
from threadbench._report import text
from threadbench._stats import unpaired


def _by_key(document: Document, with_workload: bool) -> dict[Hashable, Row]:
    def key(row: Row) -> Hashable:
        what = (row.workload if with_workload else None, frozenset(row.params.items()), row.phase)
        return *what, row.backend, row.device, row.label, row.variant

    return {key(row): row for row in document.rows}


def _differences(old: Environment, new: Environment) -> Iterator[str]:
    def facts(each: Environment) -> dict[str, object]:
        named = {"host": each.host, "commit": each.commit and each.commit[:10]}
        gpus = {"gpus": ", ".join(gpu.name for gpu in each.machine.gpus) or None}
        modes = {"governor": each.machine.governor, "huge pages": each.machine.huge_pages}
        return {**named, **gpus, **modes, **each.software, **each.env}

    yield from old.machine.differences(new.machine)
    before = facts(old)
    after = facts(new)
    for name in before | after:
        if before.get(name) != after.get(name):
            yield f"{name} was {before.get(name) or 'unset'}, is {after.get(name) or 'unset'}"


def _on_side(row: Row, side: str, label: str, labels_vary: bool) -> Row:
    metrics = {name: replace(each, speedup=None) for name, each in row.metrics.items()}
    if row.peak_bytes and MEMORY not in metrics:
        metrics[MEMORY] = Metric(row.peak_bytes, "bytes", "lower")
    return replace(
        row,
        id=f"{side}.{row.id}",
        environment=f"{side}.{row.environment}",
        label=label,
        variant=" ".join(filter(None, [row.label if labels_vary else None, row.variant])) or None,
        speedup=None,
        metrics=metrics,
    )


def _figures(row: Row) -> list[float]:
    return [median(each) for each in row.samples if each and min(each) > 0] or [row.seconds or 1]


def _peaks(row: Row) -> list[float]:
    return [each for each in row.metrics[MEMORY].samples or [row.metrics[MEMORY].value] if each > 0]


def compared(saved: Sequence[Document], labels: Sequence[str], threshold: float) -> Document:
    """Return a comparison of the rows that two saved results have in common."""
    several = any(len({row.workload for row in each.rows}) > 1 for each in saved)
    old, new = (_by_key(each, several) for each in saved)
    common = [key for key in old if key in new]
    if not common:
        raise InputError(
            f"{' and '.join(labels)} have no row in common:"
            " the workload, parameters, phase and label must match"
        )
    vary = len({old[key].label for key in common}) > 1
    pairs = [
        [_on_side(old[key], "a", labels[0], vary), _on_side(new[key], "b", labels[1], vary)]
        for key in common
    ]
    timed = [pair for pair in pairs if all(row.status == "ok" for row in pair)]
    times = [(a.id, _figures(a), _figures(b)) for a, b in timed]
    for pair, speedup in zip(timed, unpaired.judged(times, threshold, unpaired.DRIFT), strict=True):
        pair[1] = replace(pair[1], speedup=speedup)
    weighed = [pair for pair in timed if all(MEMORY in r.metrics and _peaks(r) for r in pair)]
    peaks = [(a.id, _peaks(a), _peaks(b)) for a, b in weighed]
    for pair, speedup in zip(
        weighed, unpaired.judged(peaks, threshold, unpaired.DRIFT), strict=True
    ):
        pair[1] = with_metric_speedup(pair[1], MEMORY, speedup)
    known = {
        f"{side}.{name}": environment
        for side, document in zip("ab", saved, strict=True)
        for name, environment in document.environments.items()
    }
    places = dict.fromkeys((a.environment, b.environment) for a, b in pairs)
    differing = dict.fromkeys(d for a, b in places for d in _differences(known[a], known[b]))
    warnings = [
        "These were not measured in turns, so the machine's drift is in the ratios. The intervals"
        f" are widened by {unpaired.DRIFT:.0%},"
        f" and the threshold is {threshold + unpaired.DRIFT:.0%}.",
        f"What differs: {'; '.join(differing)}."
        if differing
        else "Their machines, versions and variables are the same.",
        *(
            f"Only {label} has {text.plural(len(rows) - len(common), 'row')}: not compared."
            for label, rows in zip(labels, (old, new), strict=True)
            if len(rows) > len(common)
        ),
    ]
    rows = [row for pair in pairs for row in pair]
    return Document(
        kind="compare", created="", complete=True, warnings=warnings, environments=known, rows=rows
    )
