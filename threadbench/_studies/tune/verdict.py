"""A tune's conclusion as part of its result."""

from __future__ import annotations

import math
from statistics import median

from msgspec.structs import replace

from threadbench._measure.messages import MeasureError
from threadbench._measure.turns import Side
from threadbench._records.schema import WHOLE_RUN, Metric, Row
from threadbench._records.verdicts import time_logs
from threadbench._search.space import Point
from threadbench._search.tuner import Conclusion
from threadbench._settings.settings import stored
from threadbench._stats import ratios
from threadbench._stats.noise import Noise
from threadbench._studies.recorder import Recorder
from threadbench._studies.tune.command import CommandSubject
from threadbench._studies.tune.steps import StepSubject
from threadbench._studies.tune.subject import TuneSubject
from threadbench._workloads.jobs import PLAIN_PHASE


def _unit(objective: str, row: Row) -> str:
    if objective == "throughput":
        return row.metrics[objective].unit if objective in row.metrics else "calls/s"
    return "" if objective == "metric" else "s"


def _with_objective(
    subject: TuneSubject, rows: list[Row], sides: list[Side], borrowed: Noise
) -> list[Row]:
    """The rows with the objective judged as the tuner judged it. Any but time is a metric."""
    objective = subject.goal.objective
    costs = []
    with_metric = []
    for row, side in zip(rows, sides, strict=False):
        if row.speedup and objective.name == "time":
            logs = time_logs(rows[0], row)
            row = replace(row, speedup=ratios.of_logs(rows[0].id, logs, borrowed))
        if row.status == "ok" and objective.name != "time":
            figures = [
                objective.figure(measurement, subject.phase) for measurement in side.measurements
            ]
            costs.append([objective.cost(figure) for figure in figures])
            logs = ratios.logs_of(*costs) if len(costs) == 2 else []
            metric = Metric(
                ratios.interval([math.log(figure) for figure in figures])[0],
                _unit(objective.name, row),
                "higher" if objective.higher_is_better else "lower",
                figures,
                ratios.of_logs(rows[0].id, logs, borrowed) if logs else None,
            )
            row = replace(row, metrics=row.metrics | {objective.name: metric})
        with_metric.append(row)
    return with_metric


def _with_whole_run(subject: TuneSubject, rows: list[Row], sides: list[Side]) -> list[Row]:
    """Rows for a command's steps get its whole time too, if every run was seen to end."""
    runs = [[each.samples.get(PLAIN_PHASE) for each in side.measurements] for side in sides]
    is_known = len(rows) == 2 and all(row.status == "ok" for row in rows) and all(map(all, runs))
    if not (isinstance(subject, StepSubject) and is_known):
        return rows
    stock, tuned = ([samples[0] for samples in own if samples] for own in runs)
    metrics = (
        Metric(median(stock), "s", "lower", stock),
        Metric(median(tuned), "s", "lower", tuned, ratios.paired(rows[0].id, stock, tuned)),
    )
    return [
        replace(row, metrics=row.metrics | {WHOLE_RUN: metric})
        for row, metric in zip(rows, metrics, strict=True)
    ]


def _with_errors(subject: TuneSubject, rows: list[Row], winner: Point) -> list[Row]:
    """A command's check was made once, beside the runs that were timed."""
    tuned = rows[-1]
    if not (
        isinstance(subject, CommandSubject) and tuned.label == "tuned" and tuned.status == "ok"
    ):
        return rows
    settings = subject.task(winner).settings
    errors = subject.checks.of(settings) or {}
    return [*rows[:-1], replace(tuned, metrics=tuned.metrics | errors)]


def record(
    recorder: Recorder, subject: TuneSubject, conclusion: Conclusion, must_change: bool
) -> None:
    """With ``must_change``, stock is over the memory limit, so a winner need not be faster."""
    case = subject.confirmation
    stock_runs = (
        subject.confirmed_stock() if isinstance(subject, StepSubject) else subject.stock_runs()
    )
    if not case.sides:
        case.sides = [Side("stock", subject.task({}), measurements=subject.stock_runs()[-1:])]
        reason = "no trial kept within the limit" if must_change else "no trial beat stock"
        if conclusion.finished:
            case.sides.append(
                Side("tuned", subject.task({}), error=MeasureError("skipped", reason))
            )
    case.sides[0].measurements = case.sides[0].measurements or subject.stock_runs()[:1]
    rows = _with_objective(subject, case.rows(subject.phase), case.sides, conclusion.borrowed)
    rows = _with_whole_run(subject, rows, case.sides)
    rows = _with_errors(subject, rows, conclusion.candidate)
    whole_run = rows[-1].metrics.get(WHOLE_RUN)
    is_slower = whole_run and whole_run.speedup and whole_run.speedup.verdict == "slower"
    confirmed = conclusion.confirmed and not is_slower
    recorder.put_judged(rows)
    recorder.finish(conclusion.finished)

    is_good = confirmed or (must_change and rows[-1].status == "ok")
    kept = conclusion.finished and is_good
    task = subject.task(conclusion.candidate if kept else {})
    settings = stored(task.settings)
    # A command's placeholders need their values even when nothing has been gained.
    needed = subject.engine.target.placeholders
    assert recorder.document.tuning is not None
    tuning = replace(
        recorder.document.tuning,
        confirmed=confirmed,
        settings=settings,
        params={k: v for k, v in task.params.items() if k in needed or v != subject.params[k]},
        gains=conclusion.gains if kept else [],
        dropped=conclusion.dropped,
        stock_seconds=[median(each.samples[subject.phase]) for each in stock_runs],
    )
    if isinstance(subject, StepSubject):
        stretch = subject.stretch
        tuning = replace(tuning, steps=stretch.count - stretch.skipped, step_kind=stretch.kind)
    recorder.put_tuning(
        tuning, lambda t: kept and (t.settings, t.params) == (settings, task.params)
    )


def record_extent(recorder: Recorder, searched: bool, seconds_wanted: float | None) -> None:
    """How far the search got."""
    assert recorder.document.tuning is not None
    wanted = seconds_wanted and round(seconds_wanted)
    recorder.put_tuning(replace(recorder.document.tuning, searched=searched, seconds_wanted=wanted))
