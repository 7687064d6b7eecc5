"""A tune's trials and conclusion as parts of its result."""

from __future__ import annotations

import math
from statistics import median

from msgspec.structs import replace

from threadbench._measure.messages import Trouble
from threadbench._measure.rows import rows_of
from threadbench._measure.turns import Side
from threadbench._records import stats
from threadbench._records.schema import Document, Metric, Row, Trial
from threadbench._search.space import Point, Space
from threadbench._search.tuner import Conclusion, Outcome
from threadbench._settings.settings import stored
from threadbench._studies.tune_subject import Measured
from threadbench._workloads.jobs import Offer

_IDS = {"stock": "r1", "tuned": "r2"}


def trial_of(subject: Measured, point: Point, outcome: Outcome, value: float | None) -> Trial:
    task = subject.task(point)
    return Trial(
        params=task.params,
        phase=subject.phase,
        settings=stored(task.settings),
        status=outcome.status,
        reason=outcome.reason,
        seconds=outcome.seconds if outcome.status == "ok" else None,
        ratio=value and 1 / value,
        peak_bytes=outcome.peak_bytes,
    )


def point_of(space: Space, trial: Trial) -> Point:
    knobs = {k: tuple(v) if isinstance(v, list) else v for k, v in trial.settings.items()}
    return space.point(knobs | trial.params)


def _unit(objective: str, row: Row) -> str:
    if objective == "throughput":
        return row.metrics[objective].unit if objective in row.metrics else "calls/s"
    return "" if objective == "metric" else "s"


def _with_objective(subject: Measured, rows: list[Row], sides: list[Side]) -> list[Row]:
    """The rows with a metric for an objective other than time, judged as time is."""
    objective, costs, found = subject.objective, [], []
    for row, side in zip(rows, sides, strict=False):
        if row.status == "ok" and objective.name != "time":
            figures = [objective.figure(block, subject.phase) for block in side.blocks]
            costs.append([objective.cost(figure) for figure in figures])
            metric = Metric(
                stats.interval([math.log(figure) for figure in figures])[0],
                _unit(objective.name, row),
                "higher" if objective.higher_is_better else "lower",
                figures,
                stats.paired(_IDS["stock"], *costs) if len(costs) == 2 else None,
            )
            row = replace(row, metrics=row.metrics | {objective.name: metric})
        found.append(row)
    return found


def record(
    document: Document, subject: Measured, found: Conclusion, offer: Offer, must_change: bool
) -> None:
    """With ``must_change``, stock is over the memory limit, so a winner need not be faster."""
    sides, target = subject.sides, subject.engine.target
    if not sides:
        sides = [Side("stock", subject.task({}), blocks=subject.stock_blocks[-1:])]
        nothing = Trouble(
            "skipped", "no trial kept within the limit" if must_change else "no trial beat stock"
        )
        if found.finished:
            sides.append(Side("tuned", subject.task({}), trouble=nothing))
    rows = rows_of(sides, subject.phase, target.name, offer, lambda side: _IDS[side.label])
    document.rows, document.complete = _with_objective(subject, rows, sides), found.finished
    kept = found.finished and (found.confirmed or (must_change and rows[-1].status == "ok"))
    task = subject.task(found.candidate if kept else {})
    # A command's placeholders need their values even when nothing has been gained.
    own = {k: v for k, v in task.params.items() if target.argv or v != subject.params[k]}
    stock_runs = subject.stock_blocks + (sides[0].blocks if subject.sides else [])
    assert document.tuning is not None
    document.tuning = replace(
        document.tuning,
        confirmed=found.confirmed,
        settings=stored(task.settings),
        params=own,
        gains=found.gains if kept else [],
        dropped=found.dropped,
        stock_seconds=[median(block.samples[subject.phase]) for block in stock_runs],
    )
    document.trials = [
        replace(
            trial,
            winner=kept and (trial.settings, trial.params) == (stored(task.settings), task.params),
        )
        for trial in document.trials
    ]
