"""A tune's conclusion as part of its result."""

from __future__ import annotations

import math
from statistics import median

from msgspec.structs import replace

from threadbench._measure.messages import MeasureError
from threadbench._measure.turns import Side
from threadbench._records.schema import Metric, Row
from threadbench._search.tuner import Conclusion
from threadbench._settings.settings import stored
from threadbench._stats import ratios
from threadbench._studies.recorder import Recorder
from threadbench._studies.tune.subject import TuneSubject


def _unit(objective: str, row: Row) -> str:
    if objective == "throughput":
        return row.metrics[objective].unit if objective in row.metrics else "calls/s"
    return "" if objective == "metric" else "s"


def _with_objective(subject: TuneSubject, rows: list[Row], sides: list[Side]) -> list[Row]:
    """The rows with a metric for an objective other than time, judged as time is."""
    objective = subject.goal.objective
    costs = []
    with_metric = []
    for row, side in zip(rows, sides, strict=False):
        if row.status == "ok" and objective.name != "time":
            figures = [
                objective.figure(measurement, subject.phase) for measurement in side.measurements
            ]
            costs.append([objective.cost(figure) for figure in figures])
            metric = Metric(
                ratios.interval([math.log(figure) for figure in figures])[0],
                _unit(objective.name, row),
                "higher" if objective.higher_is_better else "lower",
                figures,
                ratios.paired(rows[0].id, *costs) if len(costs) == 2 else None,
            )
            row = replace(row, metrics=row.metrics | {objective.name: metric})
        with_metric.append(row)
    return with_metric


def record(
    recorder: Recorder, subject: TuneSubject, conclusion: Conclusion, must_change: bool
) -> None:
    """With ``must_change``, stock is over the memory limit, so a winner need not be faster."""
    case = subject.confirmation
    stock_runs = subject.stock + (case.sides[0].measurements if case.sides else [])
    if not case.sides:
        case.sides = [Side("stock", subject.task({}), measurements=subject.stock[-1:])]
        reason = "no trial kept within the limit" if must_change else "no trial beat stock"
        if conclusion.finished:
            case.sides.append(
                Side("tuned", subject.task({}), error=MeasureError("skipped", reason))
            )
    rows = case.rows(subject.phase)
    recorder.put_judged(_with_objective(subject, rows, case.sides))
    recorder.finish(conclusion.finished)

    is_good = conclusion.confirmed or (must_change and rows[-1].status == "ok")
    kept = conclusion.finished and is_good
    task = subject.task(conclusion.candidate if kept else {})
    settings = stored(task.settings)
    # A command's placeholders need their values even when nothing has been gained.
    needed = subject.engine.target.placeholders
    assert recorder.document.tuning is not None
    tuning = replace(
        recorder.document.tuning,
        confirmed=conclusion.confirmed,
        settings=settings,
        params={k: v for k, v in task.params.items() if k in needed or v != subject.params[k]},
        gains=conclusion.gains if kept else [],
        dropped=conclusion.dropped,
        stock_seconds=[median(each.samples[subject.phase]) for each in stock_runs],
    )
    recorder.put_tuning(
        tuning, lambda t: kept and (t.settings, t.params) == (settings, task.params)
    )
