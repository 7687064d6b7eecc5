"""Merging several Slurm jobs' results. Each row keeps the environment that measured it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from threadbench._records.schema import Document, Environment, Row
from threadbench._records.verdicts import judged_together


def _prefixed(row: Row, prefix: str) -> Row:
    metrics = {
        name: replace(
            each,
            speedup=each.speedup and replace(each.speedup, baseline=prefix + each.speedup.baseline),
        )
        for name, each in row.metrics.items()
    }
    speedup = row.speedup and replace(row.speedup, baseline=prefix + row.speedup.baseline)
    return replace(row, id=prefix + row.id, speedup=speedup, metrics=metrics)


def _order(row: Row, listed: Mapping[str, Sequence[object]]) -> list[int]:
    """Return a sort key that orders rows as if one job had measured them all."""
    if listed:
        return [
            own.index(row.params[n]) if row.params.get(n) in own else 0 for n, own in listed.items()
        ]
    return [int(part) for part in row.id[1:].split(".")[:2] if part.isdecimal()]


def without_interrupted_point(attempt: Document) -> Document:
    """Drop the last point of a sweep's job that was stopped, as it may be short of pairs."""
    if attempt.kind != "sweep" or attempt.complete or not attempt.rows:
        return attempt
    last = attempt.rows[-1].params
    return replace(attempt, rows=[row for row in attempt.rows if row.params != last])


def merged(into: Document, parts: Sequence[Document]) -> Document:
    """Return ``into`` with the rows, trials and warnings of ``parts``.

    A later row replaces an earlier one with the same id. In a sweep each job numbers its own rows,
    so the ids get a prefix.
    """
    places: list[Environment] = []
    rows: dict[str, Row] = {}
    for number, part in enumerate(parts, 1):
        for row in part.rows:
            if (place := part.environments[row.environment]) not in places:
                places.append(place)
            row = replace(row, environment=f"e{places.index(place) + 1}")
            row = _prefixed(row, f"j{number}.") if into.kind == "sweep" else row
            rows[row.id] = row
    listed = into.asked.params if into.kind == "sweep" else {}
    ordered = sorted(rows.values(), key=lambda row: _order(row, listed))
    return replace(
        into,
        # A comparison's jobs have allowed for each other's rows, and a tune has one verdict.
        rows=judged_together(ordered) if into.kind in ("sweep", "run") else ordered,
        trials=[trial for part in parts for trial in part.trials],
        breakdowns=[each for part in parts for each in part.breakdowns],
        environments={f"e{number}": place for number, place in enumerate(places, 1)},
        warnings=list(dict.fromkeys(warning for part in parts for warning in part.warnings)),
    )


def merged_tuning(into: Document, searches: Sequence[Document], final: Document | None) -> Document:
    """Merge a tune's search jobs with the ``final`` job, which confirmed the winner.

    The rows come from the final job. Trials count only if they were in its optuna study.
    """
    into = merged(into, [final] if final else [])
    tuning = final.tuning if final else None
    own = [
        each
        for each in searches
        if not tuning or (each.tuning and each.tuning.study == tuning.study)
    ]
    unlike = ["Some jobs ran on other hardware, so their trials were not used."]
    warnings = into.warnings + (unlike if len(own) < len(searches) else [])
    won = [
        (row.settings, row.params)
        for row in into.rows
        if row.label == "tuned" and tuning and tuning.gains
    ]
    trials = [trial for each in own for trial in each.trials] + into.trials
    trials = [replace(each, winner=(each.settings, each.params) in won) for each in trials]
    return replace(into, tuning=tuning, trials=trials, warnings=warnings)
