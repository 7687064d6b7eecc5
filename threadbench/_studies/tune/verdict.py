"""Recording a tune's conclusion in its result."""

from __future__ import annotations

import math
from statistics import median

from msgspec.structs import replace

from threadbench._measure.turns import Side
from threadbench._records.schema import (
    CANDIDATE,
    WHOLE_RUN,
    Candidate,
    Metric,
    Row,
    Shortfall,
    TuneEnding,
)
from threadbench._records.verdicts import time_logs
from threadbench._search.point import STOCK, Point
from threadbench._search.tuner import Conclusion
from threadbench._settings.settings import stored
from threadbench._stats import ratios
from threadbench._stats.noise import Noise
from threadbench._studies.recorder import Recorder
from threadbench._studies.trials.runner import TrialRunner
from threadbench._studies.trials.steps import StepTrials
from threadbench._workloads.jobs import PLAIN_PHASE


def _unit(objective: str, row: Row) -> str:
    if objective in row.metrics:
        return row.metrics[objective].unit
    return "calls/s" if objective == "throughput" else "s"


def _with_objective(
    trials: TrialRunner, rows: list[Row], sides: list[Side], borrowed: Noise
) -> list[Row]:
    """Return the rows with the objective judged as the tuner judged it.

    An objective other than time is added as a metric.
    """
    objective = trials.goal.objective
    costs = []
    with_metric = []
    for row, side in zip(rows, sides, strict=False):
        if row.speedup and objective.name == "time":
            logs = time_logs(rows[0], row)
            row = replace(row, speedup=ratios.of_logs(rows[0].id, logs, borrowed))
        if row.status == "ok" and objective.name != "time":
            figures = [
                objective.figure(measurement, trials.phase) for measurement in side.measurements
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


def _with_whole_run(trials: TrialRunner, rows: list[Row], sides: list[Side]) -> list[Row]:
    """Add the whole run's time to the rows of a command's steps, if every run was seen to end."""
    runs = [[each.samples.get(PLAIN_PHASE) for each in side.measurements] for side in sides]
    is_known = len(rows) == 2 and all(row.status == "ok" for row in rows) and all(map(all, runs))
    if not (isinstance(trials, StepTrials) and is_known):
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


def _with_errors(trials: TrialRunner, rows: list[Row], winner: Point) -> list[Row]:
    """Add a command's output errors to the winner's row, from the one check made of its models."""
    if trials.engine.is_resident() or len(rows) < 2 or rows[-1].status != "ok":
        return rows
    errors = trials.inspect(trials.confirmation.sides[-1].measurements[-1], winner).errors
    return [rows[0], replace(rows[1], metrics=rows[1].metrics | errors)]


def _rows(trials: TrialRunner, conclusion: Conclusion) -> list[Row]:
    case = trials.confirmation
    if not case.sides:
        case.sides = [Side("stock", trials.task(STOCK), measurements=trials.stock_runs()[-1:])]
    case.sides[0].measurements = case.sides[0].measurements or trials.stock_runs()[:1]
    rows = _with_objective(trials, case.rows(trials.phase), case.sides, conclusion.borrowed)
    rows = _with_whole_run(trials, rows, case.sides)
    return _with_errors(trials, rows, conclusion.candidate)


def record(
    recorder: Recorder,
    trials: TrialRunner,
    conclusion: Conclusion,
    must_change: bool,
    seconds_wanted: float | None,
) -> None:
    """Write a tune's rows, ending and winning settings into its result.

    ``must_change`` says that stock breaks a limit, so a winner need not be faster.
    """
    is_on_steps = isinstance(trials, StepTrials)
    stock_runs = list(trials.confirmed_stock() if is_on_steps else trials.stock_runs())
    stock, *others = _rows(trials, conclusion)
    ending, shortfall = conclusion.ending, conclusion.shortfall
    whole_runs = (row.metrics[WHOLE_RUN].speedup for row in others if WHOLE_RUN in row.metrics)
    if any(each and each.verdict == "slower" for each in whole_runs):
        ending, shortfall = TuneEnding.NO_GAIN, None
    fits = must_change and conclusion.is_finished and any(row.status == "ok" for row in others)
    is_kept = ending is TuneEnding.FASTER or fits
    if fits and ending is TuneEnding.INCONCLUSIVE:  # what was asked for has been found
        ending, shortfall = TuneEnding.NO_GAIN, None
    recorder.put_judged([stock, *(r if is_kept else replace(r, label=CANDIDATE) for r in others)])
    recorder.finish(conclusion.is_finished)

    task = trials.task(conclusion.candidate if is_kept else STOCK)
    settings = stored(task.settings)
    # A command's placeholders need their values even when nothing has been gained.
    needed = trials.engine.target.placeholders
    usual = trials.setup.params
    candidate = None
    if conclusion.candidate and not is_kept:
        best = trials.task(conclusion.candidate)
        changed = {name: value for name, value in best.params.items() if value != usual[name]}
        candidate = Candidate(settings=stored(best.settings) | changed, speedup=conclusion.speedup)
    assert recorder.document.tuning is not None
    tuning = replace(
        recorder.document.tuning,
        ending=ending,
        shortfall=shortfall,
        searched=shortfall not in (Shortfall.BUDGET, Shortfall.TRIALS),
        confirmed=ending is TuneEnding.FASTER,
        settings=settings,
        params={k: v for k, v in task.params.items() if k in needed or v != usual[k]},
        candidate=candidate,
        runs=[*recorder.document.tuning.runs, *trials.printed],
        gains=conclusion.gains if is_kept else [],
        dropped=conclusion.dropped,
        stock_seconds=[median(each.samples[trials.phase]) for each in stock_runs],
        seconds_wanted=seconds_wanted and round(seconds_wanted)
        if shortfall is Shortfall.BUDGET
        else None,
    )
    if isinstance(trials, StepTrials):
        window = trials.window
        tuning = replace(
            tuning,
            steps=window.count - window.skipped,
            step_kind=window.kind,
            captures_early=is_kept and trials.captures_early,
        )
    recorder.put_tuning(
        tuning, lambda t: is_kept and (t.settings, t.params) == (settings, task.params)
    )
