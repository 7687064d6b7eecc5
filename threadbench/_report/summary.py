"""A result on one screen, with its conclusion first."""

from __future__ import annotations

from statistics import geometric_mean

from threadbench._records.schema import Document, Row
from threadbench._report import machine, paste, tables, terminal_curves, text, tuning_report
from threadbench._settings.knobs import THREAD_KNOBS


def _mean_ratio(rows: list[Row]) -> float:
    return geometric_mean(row.speedup.ratio for row in rows if row.speedup)


def _by_phase(rows: list[Row]) -> str:
    groups = {phase: [row for row in rows if row.phase == phase] for phase in tables.phases(rows)}
    return ", ".join(
        f"{text.figures(_mean_ratio(own), 2)}× {phase}" for phase, own in groups.items()
    )


def _threads_alone(document: Document, tuned: list[Row]) -> str:
    rows = [row for row in document.rows if row.label == "threads" and row.speedup]
    rows += [row for row in tuned if row.settings.keys() <= set(THREAD_KNOBS)]
    tried = [t for t in document.trials if t.settings.keys() <= set(THREAD_KNOBS)]
    if any(row.speedup and row.speedup.verdict == "faster" for row in rows):
        every = [row.params for row in document.rows]
        at = text.where((row.params for row in rows), every)
        return f"Thread counts alone give {_by_phase(rows)}{f' ({at})' if at else ''}."
    if rows:
        return f"Thread counts alone give no confirmed gain ({_by_phase(rows)})."
    if tried:
        return f"Thread counts alone showed no clear gain in {text.plural(len(tried), 'trial')}."
    return "Thread counts alone were not tried."


def _tuned_conclusion(document: Document, name: str) -> list[str]:
    tuned = [row for row in document.rows if row.label == "tuned" and row.speedup]
    faster = [row for row in tuned if row.speedup and row.speedup.verdict == "faster"]
    if not tuned:
        ran = any(row.label == "stock" and row.status == "ok" for row in document.rows)
        return [f"{name}: {'nothing beats stock' if ran else 'stock did not run: no speedup'}."]
    if faster:
        sure = f"geometric means; {len(faster)} of {len(tuned)} rows are surely faster"
        first = f"{name}: tuned is {_by_phase(tuned)} ({sure})."
    elif _mean_ratio(tuned) > 1.05:
        first = f"{name}: tuned looks {_by_phase(tuned)}, but no row is sure yet."
    else:
        first = f"{name}: nothing beats stock. Measured again, the winners gave {_by_phase(tuned)}."
    return [first, _threads_alone(document, tuned)]


def _conclusion(document: Document) -> list[str]:
    rows = [row for row in document.rows if row.status == "ok"]
    name = str(
        document.request.get("target")
        or (document.rows[0].workload if document.rows else "The run")
    )
    if not rows:
        return [f"{name}: nothing was measured."]
    if any(row.label == "tuned" for row in document.rows):
        return _tuned_conclusion(document, name)
    judged = [row for row in rows if row.speedup and row.device == "cpu"]
    if not judged:
        return [f"{name}: {text.plural(len(rows), 'row')} measured."]
    labels = {row.id: row.label for row in rows}
    baseline = labels.get(judged[0].speedup.baseline if judged[0].speedup else "", "the baseline")
    winners = {row.label for row in judged if row.speedup and row.speedup.verdict == "faster"}
    if not winners:
        return [f"{name}: nothing is surely faster than {baseline}."]
    best = max(
        sorted(winners), key=lambda label: _mean_ratio([r for r in judged if r.label == label])
    )
    gains = _by_phase([row for row in judged if row.label == best])
    return [f"{name}: {best} is fastest, {gains} against {baseline}."]


def _troubles(document: Document) -> list[str]:
    """Rows without figures, those with the same reason on one line."""
    groups: dict[tuple[str, str, str], list[Row]] = {}
    for row in document.rows:
        if row.status != "ok":
            groups.setdefault((row.status, row.label, row.reason or ""), []).append(row)
    every = [row.params for row in document.rows]
    lines = []
    for (status, label, reason), rows in groups.items():
        at = text.where((row.params for row in rows), every)
        what = f"{label} {'/'.join(tables.phases(rows))}{f' at {at}' if at else ''}"
        lines.append(f"{status.capitalize()}: {what}: {reason}")
    return lines


def _notes(document: Document) -> list[str]:
    lines = _troubles(document)
    readings = [each for row in document.rows for each in row.observed]
    if unverified := sorted({each.knob for each in readings if each.value is None}):
        lines.append(f"Unverified, as nothing loaded reports it: {', '.join(unverified)}.")
    if tf32 := {each.library: each.value for each in readings if each.knob == "tf32"}:
        lines.append(
            "TF32 on the GPU: "
            + ", ".join(f"{'on' if on else 'off'} in {name}" for name, on in tf32.items())
            + "."
        )
    every = [each.params for each in document.rows] + [each.params for each in document.missing]
    gaps: dict[str, list[str]] = {}
    for phase in dict.fromkeys(each.phase for each in document.missing):
        at = text.where((each.params for each in document.missing if each.phase == phase), every)
        gaps.setdefault(at, []).append(phase)
    if gaps:
        lines.append(
            "Not measured: "
            + "; ".join(f"{'/'.join(phases)} {at}".strip() for at, phases in gaps.items())
            + "."
        )
    return lines + document.warnings


def _blocks(*blocks: list[str]) -> list[str]:
    return [text.printable("\n".join(block)) for block in blocks]


def summary(document: Document, width: int = 100, colour: bool = False) -> str:
    environment = next(iter(document.environments.values()), None)
    where = machine.two_lines(environment) if environment else []
    measured, tuning = any(row.status == "ok" for row in document.rows), document.tuning
    if document.kind == "tune":
        blocks = _blocks([tuning_report.conclusion(document), *where])
        if tuning and measured:
            parts = (tuning_report.table(document, tuning), tuning_report.gains(tuning))
            blocks += _blocks(*parts, tuning_report.recipes(document, tuning))
    else:
        blocks = _blocks([*_conclusion(document), *where])
        if measured:
            curves = "\n".join(terminal_curves.curves(document, width, colour))
            blocks += [
                *_blocks(tables.main_table(document)),
                curves,
                *_blocks(paste.sweep_lines(document)),
            ]
    return "\n\n".join(filter(None, blocks + _blocks(_notes(document))))
