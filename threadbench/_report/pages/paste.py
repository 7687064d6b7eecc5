"""Winning settings as lines to paste."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from threadbench._records.profile import judged
from threadbench._records.schema import PRINTED, Document, Row
from threadbench._report import text
from threadbench._report.page import Block, Code
from threadbench._runtimes.onnx_sessions import session_line
from threadbench._settings.knob import Kind
from threadbench._settings.knobs.dataloader import loader_line
from threadbench._settings.knobs.inter_op import inter_op_line
from threadbench._settings.settings import Settings, from_mapping, values
from threadbench._settings.values import Params, export_line
from threadbench._settings.variables import backend_variables, startup_variables, thread_variables
from threadbench._stats.ratios import THRESHOLD


def variables(settings: Settings, libraries: Collection[str] | None = None) -> dict[str, str]:
    """Return the environment variables for the start-up knobs.

    For a whole program that loads ``libraries``, those for the thread counts are included too.
    """
    at_start = startup_variables(settings, {})
    return at_start if libraries is None else thread_variables(settings, {}, libraries) | at_start


def _keywords(settings: Settings, *kinds: Kind) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values(settings, *kinds).items())


def first_lines(settings: Settings, backend: str | None) -> list[str]:
    """Return the lines of Python that must run before any other work."""
    for_torch = backend is None or backend.startswith("torch")
    lines = [inter_op_line(settings.inter_op)] if settings.inter_op and for_torch else []
    return lines + ([loader_line(settings.dataloader)] if settings.dataloader else [])


def use_line(settings: Settings) -> str:
    """Return the ``tb.use`` line that applies the live and model knobs to a program's models."""
    return f"with tb.use(tb.Settings({_keywords(settings, 'live', 'workload')})): ..."


def python_line(settings: Settings, phase: str, backend: str | None) -> str | None:
    """Return the line of Python that applies the live, workload and scaling knobs, if any."""
    live = _keywords(settings, "live")
    own = _keywords(settings, "workload")
    if backend == "onnxruntime":
        line = session_line(values(settings))
    elif backend and not backend.startswith("torch"):
        line = None  # its variables do it all
    elif backend and own:
        method = "forward" if phase == "forward" else "step"
        line = f"model.{method}(tb.Settings({_keywords(settings, 'live', 'workload')}))"
    else:
        body = f"your_workload({own})" if own else "..."
        line = f"with tb.limit({live}): {body}" if live else body if own else None
    if not settings.instances:
        return line
    share = f"with tb.share({settings.instances}, index)"
    joined = (
        f"{share},{line[4:]}" if line and line.startswith("with ") else f"{share}: {line or '...'}"
    )
    return f"{joined}  # in each of {settings.instances} processes"


def _gained(row: Row) -> bool:
    if row.status != "ok" or row.label != "tuned":
        return False
    gain = judged(row, PRINTED)
    return gain is None or (gain.verdict in ("faster", "unsure") and gain.ratio > 1 + THRESHOLD)


def model_line(calls: Collection[str]) -> str:
    """Return the line that makes the ``tb.Model`` whose methods ``calls`` use."""
    is_split = any("workers=" in call or "micro_batch=" in call for call in calls)
    return f"model = tb.Model(module, inputs, loss{', independent_samples=True' * is_split})"


def sweep_lines(document: Document) -> list[str]:
    """Return the lines that apply each of a sweep's winners, grouped by the shell line needed."""
    groups: dict[str, dict[str, list[Row]]] = {}
    libraries = (
        [each.library for place in document.environments.values() for each in place.runtimes]
        if document.asked.command
        else None
    )
    steps = {repr(row.params) for row in document.rows if row.phase == "step"}
    for row in filter(_gained, document.rows):
        if row.backend and row.phase == "backward" and repr(row.params) in steps:
            continue
        settings = from_mapping(row.settings)
        exports = variables(settings, libraries) | backend_variables(settings, row.backend)
        start = first_lines(settings, row.backend)
        if exports:
            start.insert(0, export_line(exports))
        if libraries is None:
            call = python_line(settings, row.phase, row.backend)
        else:
            call = use_line(settings) if values(settings, "workload") else None
        groups.setdefault("\n".join(start), {}).setdefault(call or "", []).append(row)
    if not groups:
        return []
    every = [row.params for row in document.rows]
    calls = [call for group in groups.values() for call in group]
    tuned = (row for row in document.rows if row.label == "tuned")
    everywhere = len(calls) == 1 and all(map(_gained, tuned))
    order = " (the shell line before Python starts, then the Python line)"
    gains = filter(None, (judged(row, PRINTED) for row in filter(_gained, document.rows)))
    is_sure = any(gain.verdict == "faster" for gain in gains)
    purpose = "To get these gains" if is_sure else "To try these settings, whose gain is not sure"
    lines = [f"{purpose}{order if any(groups) and any(calls) else ''}:"]
    if any(call.startswith("model.") for call in calls):
        lines.append(f"  {model_line(calls)}")
    for first, group in groups.items():
        if any(groups):
            lines += [f"  {line}" for line in first.splitlines() or ["# with no variable set"]]
        for call, rows in sorted(group.items(), key=lambda item: item[0].partition("(")[0]):
            serves = "" if everywhere else _serves(rows, every, call)
            lines.append("  " + "  ".join(filter(None, [call, serves and f"# for {serves}"])))
    return [line for line in lines if line.strip()]


def _serves(rows: Sequence[Row], every: Sequence[Params], call: str) -> str:
    phases = [] if call.startswith("model.") else list(dict.fromkeys(row.phase for row in rows))
    parts = [
        text.where((row.params for row in rows if not phases or row.phase == phase), every)
        for phase in phases or [""]
    ]
    return "; ".join(
        f"{phase} {part}".strip() for phase, part in zip(phases or [""], parts, strict=True)
    )


def as_blocks(lines: list[str]) -> list[Block]:
    return [lines[0], Code([line.removeprefix("  ") for line in lines[1:]])] if lines else []
