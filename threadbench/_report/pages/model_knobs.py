"""A tune's report on the model knobs: the layers they reached, and their effect on outputs."""

from __future__ import annotations

from threadbench._records.schema import (
    CAPTURE,
    ERROR,
    GRADIENT_ERROR,
    WHOLE_RUN,
    Document,
    Row,
    Tuning,
)
from threadbench._report import text
from threadbench._report.page import Block, Table
from threadbench._settings.catalogue import MODEL_KNOBS, useful_before_capture
from threadbench._settings.knobs.model import PAYBACK, Precision

_LAYERS = " layers"


def _reach(tuned: Row) -> list[str]:
    reached = [
        f"{each.knob.removesuffix(_LAYERS)} {each.value}"
        for each in tuned.observed
        if each.knob.endswith(_LAYERS) and not each.value.endswith(" of 0")
    ]
    sentences = [f"Layers reached: {', '.join(reached)}."] if reached else []
    if any(each.knob == "fused optimizer" for each in tuned.observed):
        sentences.append("The optimizer's step is fused.")
    return sentences


def _errors(tuned: Row) -> list[str]:
    names = {ERROR: "outputs", GRADIENT_ERROR: "gradients"}
    errors = [
        f"{tuned.metrics[name].value:.1g} in the {what}"
        for name, what in names.items()
        if name in tuned.metrics
    ]
    return [f"Relative error against stock: {', and '.join(errors)}."] if errors else []


def _capture(tuned: Row, tuning: Tuning) -> list[Block]:
    """Return a note on how long a run must be to repay the time spent capturing its graphs."""
    if CAPTURE not in tuned.metrics or not (tuned.speedup and tuned.speedup.ratio > 1):
        return []
    seconds = tuned.metrics[CAPTURE].value
    repaid = seconds / (1 - 1 / tuned.speedup.ratio)
    when = (
        "This command runs long enough, so `exec` captures at once while its arguments are the"
        " same."
        if tuning.captures_early
        else f"`exec` waits to capture until the model has run for {PAYBACK} times the capture's"
        " time, and the gain is smaller until then. For a long run, set THREADBENCH_CAPTURE=early."
    )
    at_start = useful_before_capture(tuning.settings)
    if at_start and WHOLE_RUN in tuned.metrics:
        when += f" The profile keeps {' and '.join(at_start)} for the steps before a capture."
    return [
        f"Capturing its graphs takes {text.seconds(seconds, 2)}, which is not in the steps' time."
        f" That pays off in a run that takes stock {text.span(repaid)} or more. {when}"
    ]


def _precisions(document: Document, tolerance: float) -> list[Block]:
    """Return a table of each precision's fastest trial, preferring those within the tolerance."""
    checked = [
        each
        for each in document.trials
        if each.ratio and (each.error is not None or "precision" not in each.settings)
    ]
    checked.sort(key=lambda trial: (trial.status == "ok", trial.ratio))
    best = {trial.settings.get("precision"): trial for trial in checked}
    confirmed = document.rows[-1].speedup
    fastest = max((each.ratio or 1 for each in checked if each.status == "ok"), default=1.0)
    scale = min(1.0, confirmed.ratio / fastest) if confirmed else 1.0  # trials overestimate
    lines = [
        [
            str(precision or "float32"),
            f"{text.figures(scale * (trial.ratio or 1), 2)}×",
            "" if trial.error is None else f"{trial.error:.2g}",
            trial.reason or "",
        ]
        for precision, trial in best.items()
    ]
    about = (
        "This is the best trial in each precision. None was measured again"
        f"{', and all are scaled down to match the confirmed gain' if scale < 1 else ''}."
        f" The outputs may differ by {tolerance:g} (--rtol):"
    )
    return [about, Table(["precision", "gain", "error", ""], lines, {0, 3})] if lines else []


def blocks(document: Document, tuning: Tuning) -> list[Block]:
    tuned = document.rows[-1]
    sentences = _reach(tuned) + _errors(tuned) if tuning.gains else []
    said: list[Block] = [" ".join(sentences)] if sentences else []
    said += _capture(tuned, tuning) if tuning.gains else []
    if tolerance := document.asked.tolerance:
        return said + _precisions(document, tolerance)
    has_models = tuned.backend == "torch" or any(
        name in trial.settings for trial in document.trials for name in MODEL_KNOBS
    )
    hint = has_models and Precision.hint(document.environments["e1"].machine.simd)
    return [*said, hint] if hint else said
