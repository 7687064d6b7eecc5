"""What ``tune`` says: before it starts, after each trial, and at the end."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from threadbench._records import endings
from threadbench._records.limits import label_of
from threadbench._records.profile import judged
from threadbench._records.schema import (
    CANDIDATE,
    CAPTURE,
    STEP_NAMES,
    WHOLE_RUN,
    Candidate,
    Document,
    KnobGain,
    Row,
    Shortfall,
    Trial,
    TuneEnding,
    Tuning,
)
from threadbench._report import setups, tables, text
from threadbench._report.page import Block, Table
from threadbench._settings.values import Value, spell, spell_all
from threadbench._stats.ratios import THRESHOLD, Speedup

_ERRATIC = 2.0  # stock is erratic if its slowest run takes this many times its fastest
_OBJECTIVES = {
    "time": "faster",
    "tail": "better in tail latency",
    "cpu": "better in CPU time",
    "metric": "better in the metric",
    "throughput": "better in throughput",
}


def _most_runs(trials: int) -> int:
    return 2 * trials + 30  # including the runs that pick and confirm the winner


def warning(command: str, trials: int, dry_run: bool, is_in_place: bool) -> str:
    files = (
        "Each run works on your real files, and some are stopped midway."
        if is_in_place
        else "Each run sees a private copy of your files, but not of any server that it uses."
    )
    verb = "would" if dry_run else "will"
    return f"{command} {verb} be run many times: up to about {_most_runs(trials)}. {files}"


def plan(seconds: float, phase: str | None, space: Mapping[str, Sequence[str]]) -> str:
    short = {
        name: values if len(values) < 6 else [*values[:3], "...", values[-1]]
        for name, values in space.items()
    }
    knobs = " ".join(f"{name}={','.join(values)}" for name, values in short.items())
    stock = f"Stock takes {text.seconds(seconds, 2)}{f' for {phase}' if phase else ''}."
    return f"{stock} Searching {knobs or 'nothing: no knob applies'}"


def duration(seconds: float, trials: int) -> str:
    return f"That may take {text.span(seconds * _most_runs(trials))}: --budget sets a limit."


def trial_line(number: int, point: Mapping[str, Value], trial: Trial) -> str:
    outcome = (
        f"{text.figures(trial.ratio, 2)}×" if trial.status == "ok" and trial.ratio else trial.reason
    )
    return f"  trial {number}: {spell_all(point)}: {outcome}"


def _steps(tuning: Tuning) -> str:
    return text.plural(tuning.steps or 0, STEP_NAMES[tuning.step_kind or "call"])


def budget_wanted(tuning: Tuning | None) -> str | None:
    """Return a budget that would be long enough, such as ``5m``, if the tune's was too short."""
    return f"{math.ceil(tuning.seconds_wanted / 60)}m" if tuning and tuning.seconds_wanted else None


def _faster(tuning: Tuning, tuned: Row, speedup: Speedup, trials: str) -> str:
    runs = tuning.stock_seconds if tuning.objective == "time" else []
    if runs and max(runs) > _ERRATIC * min(runs):
        # A rerun may well meet none of the slow runs, so they must not make the headline.
        least = min(speedup.ratio, min(runs) / (tuned.seconds or math.inf))
        gain = f"{text.figures(least, 2)}× faster" if least > 1 + THRESHOLD else "no faster"
        return (
            f"{gain} than stock at its best, after {trials}."
            f" Stock is erratic: its runs took from {text.seconds(min(runs), 2)}"
            f" to {text.seconds(max(runs), 2)},"
            f" so the {text.with_interval(speedup)} of {speedup.pairs} fresh pairs may be too high."
        )
    whole_run = WHOLE_RUN in tuned.metrics and tuned.metrics[WHOLE_RUN].speedup
    where = f" in {_steps(tuning)}" if tuning.steps else ""
    where += " once warm" if CAPTURE in tuned.metrics else ""
    whole = f" The whole run gains {text.with_interval(whole_run)}." if whole_run else ""
    return (
        f"{text.with_interval(speedup)} {_OBJECTIVES.get(tuning.objective, 'better')}{where},"
        f" confirmed on {speedup.pairs} fresh pairs after {trials}.{whole}"
    )


def _best_so_far(document: Document, tuning: Tuning) -> str:
    """Return a sentence on the speedup of the best settings, for a tune that did not keep them."""
    row = document.rows[-1]
    candidate = tuning.candidate or Candidate(
        settings=row.settings, speedup=judged(row, tuning.objective)
    )
    if not (candidate.speedup and candidate.speedup.high):
        return ""
    named = f", {spell_all(candidate.settings)}," if candidate.settings else ""
    return f" The best settings{named} gave {text.with_interval(candidate.speedup)}."


def _no_gain(document: Document, tuning: Tuning, trials: str) -> str:
    whole_run = document.rows[-1].metrics.get(WHOLE_RUN)
    if tuning.gains:
        limit = "limits" if document.asked.require else "memory limit"
        return f"these are the best settings within the {limit}, and no gain was confirmed."
    if not setups.keeps_limits(document, document.rows[0].metrics):
        return f"nothing keeps within the limits, after {trials}."
    if whole_run and whole_run.speedup and whole_run.speedup.verdict == "slower":
        slower = text.with_interval(whole_run.speedup)
        return f"no gain. The defaults stay, as the winner slows the whole run: {slower}."
    if (document.rows[0].peak_bytes or 0) > (document.asked.max_memory or math.inf):
        return f"nothing keeps within the memory limit, after {trials}."
    return f"no gain in {trials}, so the defaults stay.{_best_so_far(document, tuning)}"


def _inconclusive(document: Document, shortfall: Shortfall | None, trials: str) -> str:
    tuning = document.tuning
    reason = {
        Shortfall.BUDGET: f"the budget ended after {trials}, before a gain was confirmed",
        Shortfall.TRIALS: f"--trials allowed {trials}, which left likely settings untried",
        Shortfall.NOISE: f"after {trials} the runs were too uneven to confirm or rule out a gain",
        Shortfall.FAILURE: f"the winner of {trials} failed in a fresh run",
    }[shortfall or Shortfall.BUDGET]
    if not document.complete:
        reason = f"it stopped after {trials}, before anything was confirmed"
    best = _best_so_far(document, tuning) if tuning and document.rows else ""
    wanted = budget_wanted(tuning)
    advice = f" Try `--budget {wanted}`." if wanted else ""
    return f"inconclusive, because {reason}.{best}{advice}"


def conclusion(document: Document) -> str:
    name = document.asked.target or "The run"
    if any(row.label == "stock" and row.status == "failed" for row in document.rows):
        return f"{name}: stock does not run, so there is nothing to tune."
    tuning = document.tuning
    trials = text.plural(len(document.trials), "trial")
    ending, shortfall = endings.of(document)
    if tuning and document.rows:
        tuned = document.rows[-1]
        if ending is TuneEnding.FASTER and (speedup := judged(tuned, tuning.objective)):
            return f"{name}: {_faster(tuning, tuned, speedup, trials)}"
        if ending is TuneEnding.NO_GAIN:
            return f"{name}: {_no_gain(document, tuning, trials)}"
    return f"{name}: {_inconclusive(document, shortfall, trials)}"


def table(document: Document, tuning: Tuning) -> Table:
    def line(row: Row) -> list[str]:
        speedup = judged(row, tuning.objective)
        metric = row.metrics.get(tuning.objective)
        figure = text.metric(metric) if metric else ""
        stock = document.rows[0].params
        changed = row.settings | {
            name: value for name, value in row.params.items() if value != stock.get(name)
        }
        return [
            row.label if tuning.gains or row.label == "stock" else CANDIDATE,
            tables.time_and_precision(row),
            figure,
            *tables.judgement(speedup),
            text.metric(row.metrics[WHOLE_RUN]) if WHOLE_RUN in row.metrics else "",
            text.size(row.peak_bytes) if row.peak_bytes else "",
            spell_all(changed),
        ]

    timed = "steps" if tuning.steps else "time"
    heading = [
        "",
        timed,
        label_of(document.asked.metric or tuning.objective),
        "gain [95%]",
        "(pairs)",
        "whole run",
        "peak",
        "settings",
    ]
    return Table(heading, [line(row) for row in document.rows if row.status == "ok"], {0, 3, 4, 7})


def trials(document: Document) -> Table:
    lines = [
        [
            str(number),
            trial.phase,
            spell_all(trial.params),
            spell_all(trial.settings),
            f"{text.figures(trial.ratio, 2)}×" if trial.ratio and trial.status == "ok" else "",
            "winner" if trial.winner else trial.reason or "",
        ]
        for number, trial in enumerate(document.trials, 1)
    ]
    return Table(["trial", "phase", "parameters", "settings", "ratio", ""], lines, {1, 2, 3, 5})


def _gives(gain: KnobGain) -> str:
    if gain.ratio is None:
        return f"not measured{f': {gain.reason}' if gain.reason else ''}"
    together = f", together with {' and '.join(gain.together)}" if gain.together else ""
    if gain.at_least:
        return f"over {text.figures(gain.ratio, 2)}×{together}"
    interval = f" [{gain.low:.2f}, {gain.high:.2f}]" if gain.low and gain.high else ""
    return f"{gain.ratio:.2f}×{interval}{together}"


def gains(tuning: Tuning) -> list[Block]:
    if not tuning.gains:
        return []
    chosen = tuning.settings | tuning.params
    ordered = sorted(tuning.gains, key=lambda gain: -(gain.ratio or 0))
    lines = [[f"{gain.knob}={spell(chosen.get(gain.knob))}", _gives(gain)] for gain in ordered]
    blocks: list[Block] = [Table(["knob", "what it gives, with the others set"], lines, {0, 1})]
    if len(lines) > 1:
        blocks.append("These are estimates from the search. Only the overall gain was confirmed.")
    if tuning.dropped:
        blocks.append(f"Dropped, as they gave too little gain: {', '.join(tuning.dropped)}.")
    return blocks
